"""What `search` answers for new photos under default settings, against what the run forecast.

python -m benchmarks.field cows CATTLE_ID/datasets_v2 [--time 3m] [--draws 0 1 2] [--strangers 0.15]
python -m benchmarks.field nyala FOLDER       (with Nyala_Data_Zero/ and metadata.csv)
python -m benchmarks.field products GROCERY_STORE/dataset
python -m benchmarks.field omniglot OMNIGLOT
python -m benchmarks.field market MARKET
python -m benchmarks.field cows FOLDER nyala FOLDER products FOLDER --time 10m      (one table)

Each draw leaves other individuals out of the training and the gallery, to be the strangers.
"""

import argparse
import csv
import re
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import resight
from benchmarks.measure import print_header, print_row
from benchmarks.training import train
from resight.catalogue.opening import open_gallery
from resight.data.tables import write_table

COLUMNS = [
    *("Forecast", "Best answer right", "Without keypoints"),
    *("Forecast matched", "Matched rightly", "Matched wrongly"),
    *("Known called unknown", "Strangers matched", "Strangers called unknown", "Calibration error"),
]


class Task(NamedTuple):
    """Photos are lists of (path, name). A gallery of None is the run's own."""

    training: list | Path
    galleries: dict[str, list | None]
    probes: list


def by_folder(paths):
    return [(path, path.parent.name) for path in sorted(paths)]


def cows(root):
    """Each cow's last day is searched for among its earlier ones."""
    photos = by_folder(p for p in root.glob("*/*.jpg") if re.match(r"2025\d{10}_", p.name))
    days = defaultdict(set)
    for path, cow in photos:
        days[cow].add(path.name[:8])
    last = {cow: max(own) for cow, own in days.items() if len(own) > 1}
    probes = [(path, cow) for path, cow in photos if path.name[:8] == last.get(cow)]
    return Task(sorted(set(photos) - set(probes)), {"Own": None}, probes)


def nyala(root):
    parts = defaultdict(list)
    with (root / "metadata.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            path = row["path"].partition("/")[2].replace(f"_{row['image_id']}", "")
            parts[row["split"]].append((root / path, row["identity"]))
    return Task(parts["train"], {"Own": None}, parts["test"])


def products(root):
    training, probes, catalogue = (
        by_folder((root / folder).rglob("*.jpg"))
        for folder in ("train", "test", "iconic-images-and-descriptions")
    )
    return Task(training, {"Own": None, "Catalogue": catalogue}, probes)


def newly_enrolled(training, photos):
    """Individuals that the model never met, enrolled from every second photo or from one."""
    enrolled = photos[::2]
    one_each = list({name: (path, name) for path, name in enrolled}.values())
    return Task(training, {"Half the photos": enrolled, "One photo": one_each}, photos[1::2])


def omniglot(root):
    paths = sorted(root.glob("images_evaluation/*/*/*.png"))
    photos = [(path, "/".join(path.parts[-3:-1])) for path in paths]
    return newly_enrolled(root / "images_background", photos)


def market(root):
    """Each person's queries come from different cameras."""
    photos = [(path, path.name[:4]) for path in sorted(root.glob("query/*.jpg"))]
    return newly_enrolled(root / "bounding_box_train", photos)


def table(path, photos):
    write_table(path, ["path", "label"], [(str(file.absolute()), name) for file, name in photos])
    return path


def calibration_error(probabilities, is_right):
    """Of the first candidate, in ten bins of equal width."""
    bins = np.minimum(10 * probabilities, 9).astype(int)
    return np.abs(np.bincount(bins, probabilities - is_right)).sum() / len(bins)


def outcomes(answers, names, is_stranger):
    decisions = np.array([answer.decision for answer in answers])
    best = [answer.candidates[0] for answer in answers]
    is_right = np.array([each.name == name for each, name in zip(best, names, strict=True)])
    is_match, is_unknown, known = decisions == "match", decisions == "unknown", ~is_stranger
    # The error is for the mix that the probabilities expect, in which a tenth are strangers.
    mix = np.flatnonzero(known).tolist()
    mix += (
        np.random.default_rng(0).permutation(np.flatnonzero(is_stranger))[: len(mix) // 9].tolist()
    )
    probabilities = np.array([each.probability for each in best])
    return [
        *(each[known].mean() for each in (is_right, is_match & is_right, is_match & ~is_right)),
        is_unknown[known].mean(),
        *(
            each[is_stranger].mean() if is_stranger.any() else np.nan
            for each in (is_match, is_unknown)
        ),
        calibration_error(probabilities[mix], is_right[mix]),
    ]


def measured(task, share, draw, folder, flags):
    """For each gallery, its size and the figures of COLUMNS."""
    names = sorted({name for _, name in task.probes})
    strangers = set(np.random.default_rng(draw).permutation(names)[: round(share * len(names))])

    def listed(title, photos):
        known = [(path, name) for path, name in photos if name not in strangers]
        return table(folder / f"{title} {draw}.csv", known)

    is_fixed = isinstance(task.training, Path)  # it has none of these individuals, so one run does
    run = resight.Run(folder / f"run {0 if is_fixed else draw}")
    if not run.has("report.html"):
        train(task.training if is_fixed else listed("data", task.training), run.path, *flags)
    # All that a stranger has is new to the model.
    unused = [photo for photo in ([] if is_fixed else task.training) if photo[1] in strangers]
    probes, in_use = task.probes + unused, run.metrics["in_use"]
    truth = [name for _, name in probes]
    model = resight.load(run)
    paths = [path for path, _ in probes]  # as `search` takes them, but once for all galleries
    vectors, keypoints = model.embed(paths), model.keypoints(paths)
    for title, photos in task.galleries.items():
        gallery = photos and folder / f"{title} {draw}.db"
        if photos:
            resight.enroll(run, listed(title, photos), gallery=gallery)
        with open_gallery(run, gallery, model, writes=False) as store:
            answers = [store.identify(vectors, keypoints=own) for own in (keypoints, None)]
            size, is_stranger = store.identities, np.isin(truth, list(strangers))
        (top1, *rest), (alone, *_) = (outcomes(own, truth, is_stranger) for own in answers)
        said = [np.nan] * 2 if photos else [in_use["top1"], in_use["matched"]]
        yield title, size, [said[0], top1, alone, said[1], *rest]


def cells(figures):
    *shares, error = figures
    return ["" if np.isnan(share) else f"{100 * share:.1f}" for share in shares] + [f"{error:.3f}"]


def main():
    tasks = {task.__name__: task for task in (cows, nyala, products, omniglot, market)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="NAME FOLDER", help=", ".join(tasks))
    parser.add_argument("--time", default="3m")
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--strangers", type=float, help="their share: 0.15, or half of new ones")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options, flags = parser.parse_known_args()  # the rest go to `resight train`
    names, folders, rows = options.sets[::2], map(Path, options.sets[1::2]), defaultdict(list)
    if len(options.sets) % 2 or not tasks.keys() >= set(names):
        parser.error(f"give one of {', '.join(tasks)} before each folder")
    print_header("Data", "Gallery", "Draw", "Individuals", *COLUMNS)
    with tempfile.TemporaryDirectory() as temporary:
        for (name, data), draw in product(zip(names, folders, strict=True), options.draws):
            task, settings = tasks[name](data), [*flags, "--time", options.time, "--seed", draw]
            usual = 0.5 if isinstance(task.training, Path) else 0.15
            share = usual if options.strangers is None else options.strangers
            (folder := Path(options.keep or temporary, name)).mkdir(parents=True, exist_ok=True)
            for title, size, figures in measured(task, share, draw, folder, settings):
                rows[name, title].append(figures)
                print_row(name, title, draw, size, *cells(figures))
    for titles, own in rows.items() if len(options.draws) > 1 else ():
        print_row(*titles, "Mean", "", *cells(np.mean(own, axis=0)))


if __name__ == "__main__":
    main()
