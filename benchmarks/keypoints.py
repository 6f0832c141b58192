"""What a search with keypoints costs in time and space, as the gallery grows.

python -m benchmarks.keypoints RUN PHOTOS [--items 2000 20000]

RUN uses keypoints, and PHOTOS is a folder of new JPEGs. The galleries repeat the run's own photos
under further names.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import resight
from benchmarks.measure import print_header, print_row

PROBES, SINGLES = 200, 20


def filled(path, run, items, with_keypoints):
    """Returns the file's size."""
    rounds, rows = np.divmod(np.arange(items), len(samples := run.samples))
    names = [f"{label} {n}" for label, n in zip(samples.labels[rows], rounds, strict=True)]
    keypoints = run.keypoints(np.arange(len(samples)))[rows] if with_keypoints else None
    with resight.Gallery(path, resight.load(run)) as gallery:
        gallery.add(run.embeddings[rows], names, keypoints=keypoints)
    return path.stat().st_size


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def identify(gallery, photo):
    gallery.identify(gallery.model.embed(photo), keypoints=gallery.model.keypoints(photo))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=resight.Run.open)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--items", type=int, nargs="+", default=[2000, 20_000])
    options = parser.parse_args()
    run, photos = options.run, sorted(options.photos.rglob("*.jpg"))[:PROBES]
    resight.search(run, photos[0])  # the imports, and numba's compiling
    print_header(
        "Items",
        f"`search` of {len(photos)}, a photo",
        "One photo, in an open gallery",
        "The first one",
        "Keypoints, a photo",
    )
    for items in options.items:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "gallery.db")
            extra = filled(path, run, items, True) - filled(
                Path(folder, "bare.db"), run, items, False
            )
            whole = seconds(resight.search, run, photos, gallery=path) / len(photos)
            with resight.Gallery(path, resight.load(run)) as gallery:
                first, *later = (seconds(identify, gallery, photo) for photo in photos[:SINGLES])
        times = f"{1000 * whole:.0f} ms", f"{1000 * median(later):.0f} ms", f"{first:.1f} s"
        print_row(f"{items:,}", *times, f"{extra / items / 1000:.0f} kB")


if __name__ == "__main__":
    main()
