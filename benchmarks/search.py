"""Gallery search, beside faiss's flat index.

python -m benchmarks.search [--sizes 10000 1000000] [--no-index]

Ours returns names from a stored gallery, and faiss row numbers from memory.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np

import resight
from benchmarks.measure import interleaved, print_header, print_row
from resight.metrics.geometry import unit_rows

DIM, K, EACH = 128, 10, 10
FIRST_SEARCH = f"""
import sys, numpy, resight
resight.Gallery(sys.argv[1]).search(numpy.ones((1, {DIM})), {K})
"""


def embeddings(items, probes):
    """Ten items to an identity, and probes of known ones. As in trained models, the variance falls
    over the dimensions: about 35 of them count.
    """
    rng, spread = np.random.default_rng(0), np.exp(-np.arange(DIM, dtype="f4") / 35)
    centres = rng.standard_normal((items // EACH, DIM), "f4")
    turn = np.linalg.qr(rng.standard_normal((DIM, DIM), "f4"))[0]
    labels = np.append(np.arange(items) // EACH, rng.integers(len(centres), size=probes))
    rows = centres[labels] + 0.6 * rng.standard_normal((len(labels), DIM), "f4")
    rows = unit_rows(rows * spread @ turn)
    return rows[:items], labels[:items], rows[items:]


def first_search(path):
    """In a new process, from its start to its end."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_SEARCH, path], check=True)
    return time.perf_counter() - began


def in_bursts(search, probes, batch, calls):
    """Several calls to a turn, since each library's threads must first fall asleep."""
    batches = cycle(np.split(probes, len(probes) // batch))
    return lambda: [len(search(next(batches), K)) for _ in range(calls)]


def measure(size, path, with_index):
    import faiss

    rows, labels, probes = embeddings(size, 1000)
    gallery, flat, began = resight.Gallery(path), faiss.IndexFlatIP(DIM), time.perf_counter()
    gallery.add(rows, labels)
    added = time.perf_counter() - began
    flat.add(rows)
    print_header(f"{size:,} × {DIM}", "resight", "Against", "Ratio")
    for batch in (1, 20, 1000):
        calls = max(1, min(200, 10**7 // (size * batch)))
        searches = {"ours": gallery.search, "faiss": flat.search}
        work = {name: in_bursts(search, probes, batch, calls) for name, search in searches.items()}
        ours, theirs = (1e3 * t / calls for t in interleaved(work, seconds=3, settle=0.15).values())
        print_row(
            f"{batch:,} at once",
            f"{ours:.2f} ms",
            f"faiss, {theirs:.2f} ms",
            f"{theirs / ours:.1f}×",
        )
    print_row("Adding them", f"{added:.1f} s", "", "")
    print_row("Start, open and search", f"{first_search(path):.2f} s", "", "")
    if not with_index:
        return
    exact, began = gallery.search(probes, K), time.perf_counter()
    gallery.build_index()
    print_row("Building the index", f"{time.perf_counter() - began:.0f} s", "", "")
    pairs = zip(exact, gallery.search(probes, K), strict=True)
    recall = np.mean([len(set(a) & set(b)) / K for a, b in pairs])
    searches = {"index": gallery.search, "exact": lambda *a: gallery.search(*a, exact=True)}
    work = {name: in_bursts(search, probes, 1, 50) for name, search in searches.items()}
    rough, full = (1e3 * t / 50 for t in interleaved(work, seconds=3, settle=0.15).values())
    print_row(
        f"1 by the index, recall@10 {recall:.3f}",
        f"{rough:.2f} ms",
        f"exact, {full:.2f} ms",
        f"{full / rough:.1f}×",
    )
    print_row("Start, open and search by the index", f"{first_search(path):.2f} s", "", "")
    began = time.perf_counter()
    gallery.remove(0)
    print_row("Removing an individual", f"{time.perf_counter() - began:.1f} s", "", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--no-index", action="store_true")
    options = parser.parse_args()
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            measure(size, Path(folder, "gallery.db"), size >= 100_000 and not options.no_index)


if __name__ == "__main__":
    main()
