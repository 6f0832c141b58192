"""Every loss, forward and backward, beside pytorch-metric-learning and FastReID.

python -m benchmarks.losses [pairs] [shapes] [classes] [memory] [--only circle] [--device cuda]

A cell gives our time, and in brackets how many times as long the others take.
"""

import argparse
from itertools import cycle

import torch

from benchmarks.measure import (
    extra_bytes,
    in_new_process,
    interleaved,
    machine,
    print_header,
    print_row,
)
from benchmarks.peers import fastreid_loss, pml_loss
from resight import losses

PAIR_LOSSES = [
    "triplet",
    "triplet(soft=true)",
    *(
        f"triplet(mining={m})"
        for m in ("semihard", "all", "weighted", "hard-semihard", "easy-positive", "random")
    ),
    "triplet(mining=all, soft=true)",
    *(
        name
        for name, kind in losses.LOSSES.items()
        if issubclass(kind, losses.PairLoss) and name != "triplet"
    ),
    "multisimilarity(mining_margin=0.1)",
]
CLASS_LOSSES = [
    *(name for name, kind in losses.LOSSES.items() if issubclass(kind, losses.ClassLoss)),
    "arcface(sub_centers=3)",
]
PAIR_SIZES = [(64, 512, 4), (256, 512, 4), (1024, 512, 4), (4096, 128, 4)]
SHAPES = [(128, 512, 2), (512, 512, 16), (600, 256, 100), (768, 512, "uneven"), (2048, 256, 8)]
CLASS_SIZES = [(64, 512, 751), (256, 512, 10_000), (256, 512, 100_000)]
MEMORY = [
    *((text, 32_768, 128, 8192) for text in ("triplet", "circle", "supcon")),
    ("arcface", 256, 512, 100_000),
    ("arcface", 256, 256, 1_000_000),
]
MOST_PEER_ENTRIES = 1.2e9  # a peer's largest array: more would not fit in memory with its copies


def build(text, classes, dim, device):
    torch.manual_seed(0)
    (loss,) = losses.parse(text, classes, dim).losses.values()
    return loss.to(device)


def make_batches(rows, dim, k, device):
    """Each has new labels: P × K blocks as a sampler makes them, or uneven classes in any order."""
    torch.manual_seed(0)
    batches = []
    for _ in range(2):
        labels = (
            (torch.rand(rows) ** 3 * rows / 6).long()
            if k == "uneven"
            else torch.randperm(rows // k).repeat_interleave(k)
        )
        x = 0.5 * torch.randn(rows, dim)[labels] + torch.randn(rows, dim)
        batches.append((x.to(device).requires_grad_(), labels.to(device)))
    return batches


def step(loss, batches):
    parameters = list(loss.parameters()) if isinstance(loss, torch.nn.Module) else []
    turns = cycle(batches)

    def work():
        x, labels = next(turns)
        loss(x, labels).backward()
        for tensor in (x, *parameters):
            tensor.grad = None
        if x.is_cuda:
            torch.cuda.synchronize()

    return work


def pml_can_run(loss, labels):
    rows, sizes = len(labels), labels.bincount()
    positives = int((sizes * (sizes - 1)).sum())
    if isinstance(loss, losses.NTXentLoss):
        return 4 * positives * rows**2 < MOST_PEER_ENTRIES
    if isinstance(loss, losses.SmoothAPLoss):
        return 8 * rows**3 < MOST_PEER_ENTRIES and sizes.min() == sizes.max()
    if getattr(loss, "mining", None) in ("all", "semihard"):
        return 16 * positives * rows < MOST_PEER_ENTRIES
    return True


def time_pair_loss(text, rows, dim, k, device):
    loss, batches = build(text, rows, dim, device), make_batches(rows, dim, k, device)
    peers = {
        "pml": pml_can_run(loss, batches[0][1]) and pml_loss(loss),
        "fastreid": fastreid_loss(loss),
    }
    contenders = {name: step(f, batches) for name, f in {"ours": loss, **peers}.items() if f}
    return cell(interleaved(contenders, seconds=0.5), peers)


def time_pair_floor(rows, dim, k, device):
    """A loss that only takes the scores and multiplies them back, through autograd."""
    batches = make_batches(rows, dim, k, device)

    def products(x, _):
        points = torch.nn.functional.normalize(x.detach())
        pull = torch.cat([(block @ points.T) @ points for block in points.split(1024)])
        return (x * pull).sum()

    return f"{1000 * interleaved({'floor': step(products, batches)})['floor']:.2f}"


def time_class_loss(text, rows, dim, classes, device):
    loss, x = build(text, classes, dim, device), torch.randn(rows, dim, device=device)
    if sum(weight.nbytes for weight in loss.parameters()) > 1e9:
        return "–"  # PML's copies would not fit in memory
    batches = [(x.requires_grad_(), torch.randint(classes, (rows,), device=device))]
    contenders = {"ours": step(loss.eval(), batches)}
    if hasattr(loss, "weight"):
        contenders["floor"] = three_products(x.detach(), loss.weight.detach())
    if peer := pml_loss(loss):
        contenders["pml"] = step(peer.to(device), batches)
    return cell(interleaved(contenders, seconds=0.5), ["pml", "floor"])


def three_products(x, weight):
    """What any classifier needs: the scores, and the gradients for the rows and the weights."""

    def work():
        scores = x @ weight.T
        return (scores @ weight)[0, 0].item(), (scores.T @ x)[0, 0].item()

    return work


def print_times(timer, texts, sizes, device):
    for text in texts:
        print_row(text, *(in_new_process(timer, text, *size, device) for size in sizes))


def cell(times, others):
    ratios = [f"{times[name] / times['ours']:.2f}×" if name in times else "–" for name in others]
    return f"{1000 * times['ours']:.2f} ({', '.join(ratios)})"


def peak(text, rows, dim, classes, device, peer):
    """Bytes beyond the weights and their gradient."""
    loss, batches = build(text, classes, dim, device), make_batches(rows, dim, 4, device)
    loss = pml_loss(loss) if peer else loss
    gradient = sum(parameter.nbytes for parameter in loss.parameters())
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(loss, batches)()
        return torch.cuda.max_memory_allocated() - before - gradient
    return extra_bytes(step(loss, batches)) - gradient


def measure_memory(cases, device):
    print_header("Extra memory", "Size", "resight", "PML")
    for text, rows, dim, classes in cases:
        size = f"{rows:,} × {dim}" + f", {classes:,} classes" * (text in CLASS_LOSSES)
        peers = [False, True] if text in CLASS_LOSSES else [False]
        found = [in_new_process(peak, text, rows, dim, classes, device, peer) for peer in peers]
        print_row(text, size, *[*(f"{size / 1e6:,.0f} MB" for size in found), "–"][:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["pairs", "shapes", "classes", "memory"])
    parser.add_argument("--only", nargs="+", help="losses, as the tables name them")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    wanted, device = options.only or PAIR_LOSSES + CLASS_LOSSES, options.device
    print(machine(options.device))
    for table, sizes in {"pairs": PAIR_SIZES, "shapes": SHAPES}.items():
        if table in options.tables:
            print_header(
                "ms (PML, FastReID)", *(f"{rows} × {dim}, K {k}" for rows, dim, k in sizes)
            )
            print_times(time_pair_loss, filter(wanted.count, PAIR_LOSSES), sizes, device)
            print_row("floor", *(in_new_process(time_pair_floor, *size, device) for size in sizes))
    if "classes" in options.tables:
        print_header(
            "ms (PML, floor)", *(f"{rows} × {dim}, {c:,} classes" for rows, dim, c in CLASS_SIZES)
        )
        print_times(time_class_loss, filter(wanted.count, CLASS_LOSSES), CLASS_SIZES, device)
    if "memory" in options.tables:
        measure_memory([case for case in MEMORY if case[0] in wanted], options.device)


if __name__ == "__main__":
    main()
