"""Accuracy within a time budget, with default settings and the command as users call it.

python -m benchmarks.training market MARKET [--time 5m] [--seeds 0 1 2] [--recipe strong]
python -m benchmarks.training omniglot OMNIGLOT [--time 60s] [--seeds 0 1 2]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import resight
from benchmarks.measure import print_header, print_row


def train(data, out, *flags):
    """In a process of its own, so that the budget pays for the imports."""
    line = [sys.executable, "-m", "resight", "train", data, "--out", out, "--json", *flags]
    return json.loads(subprocess.run(map(str, line), check=True, stdout=subprocess.PIPE).stdout)


def one_shot_accuracy(model, archive):
    """The authors' 20 trials, each of 20 characters from one alphabet with one example each."""
    right = []
    with zipfile.ZipFile(archive) as trials:
        for name in trials.namelist():
            if name.endswith("class_labels.txt") and "__MACOSX" not in name:
                root = name.rpartition("run")[0]
                pairs = [line.split() for line in trials.read(name).decode().splitlines()]
                queries, examples = (
                    model.embed([Image.open(trials.open(root + path)) for path in side])
                    for side in zip(*pairs, strict=True)
                )
                right += list((queries @ examples.T).argmax(1) == np.arange(len(pairs)))
    assert len(right) == 400
    return np.mean(right)


def market(data, out, flags):
    result = train(data, out, *flags)
    return result, {"mAP": result["test"]["map"], "Rank-1": result["test"]["rank1"]}


def omniglot(data, out, flags):
    result = train(data / "images_background", out, *flags)
    scores = resight.evaluate_run(out, data / "images_evaluation").scores
    one_shot = one_shot_accuracy(resight.load(out), data / "all_runs.zip")
    return result, {"mAP": scores.map, "Rank-1": scores.cmc[0], "One-shot": one_shot}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["market", "omniglot"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    options, flags = parser.parse_known_args()  # the rest go to `resight train`
    measure, rows = {"market": market, "omniglot": omniglot}[options.name], []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as out:
            result, figures = measure(options.data, out, [*flags, "--seed", seed])
        if not rows:
            print_header("Seed", *figures, "Epochs", "Seconds")
        training = result["training"]
        epochs = training["epochs"] + training["refit_epochs"]
        rows.append([*(100 * rate for rate in figures.values()), epochs, training["seconds"]])
        print_row(seed, *(f"{value:.1f}" for value in rows[-1]))
    print_row("Mean", *(f"{value:.1f}" for value in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
