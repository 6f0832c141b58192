"""From embeddings to scores, beside FastReID's Cython evaluator and its re-ranking.

python -m benchmarks.evaluation [ranking] [rerank] [msmt] [million] [first] [--device cuda]
"""

import argparse
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch

from benchmarks import peers
from benchmarks.measure import (
    extra_bytes,
    in_new_process,
    interleaved,
    machine,
    print_header,
    print_row,
)
from resight import evaluate

MARKET = (3368, 15_913)


def make(queries, items, dim, identities, noise):
    """Gaussian clusters seen by six cameras. The noise sets how good the embeddings are."""
    rng, data = np.random.default_rng(0), {}
    centres = rng.standard_normal((identities, dim), np.float32)
    for side, rows in {"query": queries, "gallery": items}.items():
        ids = rng.integers(identities, size=rows)
        vectors = centres[ids] + noise * rng.standard_normal((rows, dim), np.float32)
        data |= {side: vectors, f"{side}_ids": ids, f"{side}_cameras": rng.integers(6, size=rows)}
    return data


def ranking(device):
    print_header("Ranking", "Identities", "mAP", "resight", "FastReID", "Ratio", "mAP differs by")
    for dim, identities, noises in [
        (512, 750, (2.0, 2.9)),
        (2048, 750, (2.95, 4.2)),
        (512, 10, (2.4, 5.1)),
    ]:
        for noise in noises:
            data = make(*MARKET, dim, identities, noise)
            ours, theirs = (
                partial(evaluate, **data, device=device),
                partial(peers.fastreid_scores, **data),
            )
            times = interleaved({"ours": ours, "theirs": theirs}, seconds=0, settle=0.2)
            found = ours().map
            print_row(
                f"3,368 × 15,913 × {dim}",
                identities,
                f"{found:.2f}",
                *(f"{t:.2f} s" for t in times.values()),
                f"{times['theirs'] / times['ours']:.1f}×",
                f"{abs(found - np.mean(theirs()[1])):.0e}",
            )


def fastreid_reranked(query, gallery, **labels):
    q, g = (torch.nn.functional.normalize(torch.from_numpy(rows)) for rows in (query, gallery))
    parts = [torch.cdist(a, b).numpy() for a, b in ((q, g), (q, q), (g, g))]
    matrix = peers.fastreid("evaluation", "rerank").re_ranking(*parts)
    order = ("query_ids", "gallery_ids", "query_cameras", "gallery_cameras")
    return np.mean(peers.fastreid_evaluator()(matrix, *(labels[name] for name in order), 50)[1])


def once(contender, shape, **options):
    """mAP, seconds and extra bytes of one call, after a small one has loaded the libraries."""
    score = (
        fastreid_reranked if contender == "FastReID" else lambda **d: evaluate(**d, **options).map
    )
    score(**make(1100, 4000, 8, 100, 1.0))
    data, found = make(*shape), []
    start = time.perf_counter()
    extra = extra_bytes(lambda: found.append(score(**data)))
    return found[0], time.perf_counter() - start, extra


def measured(contender, shape, **options):
    found, seconds, extra = in_new_process(partial(once, contender, shape, **options))
    return seconds, [f"{found:.5f}", f"{seconds:.1f} s", f"{extra / 1e9:.2f} GB"]


def rerank(device):
    print_header("Re-ranking 3,368 × 15,913 × 512", "mAP", "Time", "Extra memory", "Ratio")
    for quality, noise in {"good": 2.0, "poor": 2.9}.items():
        shape = (*MARKET, 512, 750, noise)
        ours, our_cells = measured("resight", shape, rerank=True, device=device)
        theirs, their_cells = measured("FastReID", shape)
        print_row(f"resight, {quality}", *our_cells, f"{theirs / ours:.1f}×")
        print_row(f"FastReID, {quality}", *their_cells, "")


def msmt(device):
    print_header("Re-ranking 11,659 × 82,161 × 512", "mAP", "Time", "Extra memory")
    for quality, noise in {"good": 1.9, "poor": 2.7}.items():
        print_row(
            quality,
            *measured("resight", (11_659, 82_161, 512, 3060, noise), rerank=True, device=device)[1],
        )


def million(device):
    print_header("10,000 × 1,000,000 × 128", "mAP", "Time", "Extra memory", "Bare product", "Ratio")
    for quality, noise in {"good": 1.05, "poor": 1.5}.items():
        seconds, cells = measured("resight", (10_000, 1_000_000, 128, 50_000, noise), device=device)
        bare = bare_product(10_000, 1_000_000, 128)
        print_row(quality, *cells, f"{bare:.1f} s", f"{seconds / bare:.2f}×")


def bare_product(queries, items, dim):
    """NumPy's, in blocks that are overwritten and never read."""
    data, out = make(queries, items, dim, 1, 1.0), np.empty((1000, 4000), np.float32)
    start = time.perf_counter()
    for rows in np.split(data["query"], queries // 1000):
        for columns in np.split(data["gallery"], items // 4000):
            np.matmul(rows, columns.T, out=out)
    return time.perf_counter() - start


def first(device):
    print_header("100 × 1,000 × 512, imports and first call in a new process", "Time")
    for options in ("rerank=False", "rerank=True"):
        program = (
            "import time, numpy; x = numpy.random.rand(1100, 512); ids = numpy.arange(1100) % 50;"
            "start = time.perf_counter(); import resight;"
            f"resight.evaluate(x[:100], ids[:100], x[100:], ids[100:], {options});"
            "print(time.perf_counter() - start)"
        )
        times = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3)]
        print_row(options, f"{np.median(times):.2f} s")


def main():
    tables = {table.__name__: table for table in (ranking, rerank, msmt, million, first)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--device", help="where resight takes its products")
    options = parser.parse_args()
    print(machine(options.device or "cpu"))
    for name in options.tables:
        tables[name](options.device)


if __name__ == "__main__":
    main()
