"""Every loss, forward and backward, beside pytorch-metric-learning and FastReID.

python -m benchmarks.losses [pairs] [shapes] [classes] [memory] [--only circle] [--device cuda]
"""

import argparse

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


def make_batch(rows, dim, k, device):
    torch.manual_seed(0)
    labels = torch.arange(rows) // k if k != "uneven" else (torch.rand(rows) ** 3 * rows / 6).long()
    x = 0.5 * torch.randn(rows, dim)[labels] + torch.randn(rows, dim)
    return x.to(device).requires_grad_(), labels.to(device)


def step(loss, x, labels):
    parameters = list(loss.parameters()) if isinstance(loss, torch.nn.Module) else []

    def work():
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


def time_pair_losses(texts, sizes, device):
    """Each cell: our time, then how many times as long PML and FastReID take."""
    print_header("ms (PML, FastReID)", *(f"{rows} × {dim}, K {k}" for rows, dim, k in sizes))
    for text in texts:
        cells = []
        for rows, dim, k in sizes:
            loss, (x, labels) = build(text, rows, dim, device), make_batch(rows, dim, k, device)
            peers = {
                "pml": pml_can_run(loss, labels) and pml_loss(loss),
                "fastreid": fastreid_loss(loss),
            }
            contenders = {
                name: step(f, x, labels) for name, f in {"ours": loss, **peers}.items() if f
            }
            cells.append(cell(interleaved(contenders, seconds=0.5), peers))
        print_row(text, *cells)


def time_class_losses(texts, device):
    """The floor is the three matrix products that any classifier needs."""
    print_header(
        "ms (PML, floor)", *(f"{rows} × {dim}, {c:,} classes" for rows, dim, c in CLASS_SIZES)
    )
    for text in texts:
        cells = []
        for rows, dim, classes in CLASS_SIZES:
            loss, (x, _) = build(text, classes, dim, device), make_batch(rows, dim, 4, device)
            labels = torch.randint(classes, (rows,), device=device)
            contenders = {"ours": step(loss.eval(), x, labels)}
            if hasattr(loss, "weight"):
                contenders["floor"] = three_products(x.detach(), loss.weight.detach())
            if peer := pml_loss(loss):
                contenders["pml"] = step(peer.to(device), x, labels)
            cells.append(cell(interleaved(contenders, seconds=0.5), ["pml", "floor"]))
        print_row(text, *cells)


def three_products(x, weight):
    def work():
        scores = x @ weight.T
        return (scores @ weight)[0, 0].item(), (scores.T @ x)[0, 0].item()

    return work


def cell(times, others):
    ratios = [f"{times[name] / times['ours']:.2f}×" if name in times else "–" for name in others]
    return f"{1000 * times['ours']:.2f} ({', '.join(ratios)})"


def peak(text, rows, dim, classes, device, peer):
    """Bytes beyond the weights and their gradient."""
    loss, (x, labels) = build(text, classes, dim, device), make_batch(rows, dim, 4, device)
    loss = pml_loss(loss) if peer else loss
    gradient = sum(parameter.nbytes for parameter in loss.parameters())
    if x.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(loss, x, labels)()
        return torch.cuda.max_memory_allocated() - before - gradient
    return extra_bytes(step(loss, x, labels)) - gradient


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
    wanted = set(options.only or PAIR_LOSSES + CLASS_LOSSES)
    print(machine(options.device))
    for table, sizes in {"pairs": PAIR_SIZES, "shapes": SHAPES}.items():
        if table in options.tables:
            time_pair_losses(
                [text for text in PAIR_LOSSES if text in wanted], sizes, options.device
            )
    if "classes" in options.tables:
        time_class_losses([text for text in CLASS_LOSSES if text in wanted], options.device)
    if "memory" in options.tables:
        measure_memory([case for case in MEMORY if case[0] in wanted], options.device)


if __name__ == "__main__":
    main()
