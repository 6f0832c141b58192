"""Each command's time and peak memory as the data grows, from the shell's point of view.

python -m benchmarks.commands [--identities 1000 10000] [--only embed search]

Each identity has three JPEGs of 24 × 24 pixels, so that resight's own work shows and not the
network's. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import print_header, print_row

COMMANDS = [
    "train photos --out run --epochs 1 --loss supcon --no-refit",
    "report run",
    "evaluate run",
    "embed run photos.csv --out all.npz",
    "search run photos/id0/0.jpg",
    "enroll run photos/id0 --name new",
    "gallery remove run new",
    "verify run photos/id0/0.jpg photos/id1/0.jpg",
    "audit all.npz",
    "cluster run photos",
    "export run",
]


def write_photos(folder, identities):
    rng, lines = np.random.default_rng(0), ["path,label"]
    for identity in range(identities):
        (folder / f"photos/id{identity}").mkdir(parents=True)
        pattern = rng.integers(0, 200, (4, 4, 3)).repeat(2, 0).repeat(2, 1)
        for shot in range(3):
            pixels = (pattern + rng.integers(0, 55, pattern.shape)).astype(np.uint8)
            path = f"photos/id{identity}/{shot}.jpg"
            Image.fromarray(pixels.repeat(3, 0).repeat(3, 1)).save(folder / path)
            lines.append(f"{path},{identity}")
    (folder / "photos.csv").write_text("\n".join(lines))


def measure(command, folder):
    began, words = time.perf_counter(), [sys.executable, "-m", "resight", *command.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen(words, cwd=folder, **quiet).pid, 0)
    assert status == 0, command
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--identities", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--only", nargs="+", default=[line.split()[0] for line in COMMANDS])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, str(count)) for count in options.identities]
        for folder, count in zip(folders, options.identities, strict=True):
            write_photos(folder, count)
        print_header("Command", *(f"{3 * count:,} images" for count in options.identities))
        for command in COMMANDS:
            if command.split()[0] in ("train", *options.only):
                print_row(f"`{command}`", *(measure(command, folder) for folder in folders))


if __name__ == "__main__":
    main()
