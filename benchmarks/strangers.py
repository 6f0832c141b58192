"""The false-accept rate that a gallery gives, against the one asked for.

python -m benchmarks.strangers RUN UNSEEN

UNSEEN holds identities that the run has never met, such as Omniglot's images_evaluation. Half of
them are strangers, and the others are enrolled with half of their photos.
"""

import argparse

import numpy as np

import resight
from benchmarks.measure import print_header, print_row

FARS, DRAWS = (0.01, 0.05), 10


def rates(run, model, vectors, codes, share, with_training, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(codes.max() + 1)
    known, strangers = order[: round(share * len(order) / 2)], order[len(order) // 2 + 1 :]
    enrolled = np.isin(codes, known) & (rng.random(len(codes)) < 0.5)
    returning = np.isin(codes, known) & ~enrolled
    with resight.Gallery(None, model) as gallery:
        gallery.add(vectors[enrolled], codes[enrolled])
        if with_training:
            rows = run.samples.rows_in("train")
            gallery.add(run.embeddings[rows], run.samples.labels[rows])
        result = [gallery.identities, len(gallery)]
        for far in FARS:
            wrong, right = (
                [matches[0] for matches in gallery.search(vectors[rows], 1, far=far)]
                for rows in (np.isin(codes, strangers), returning)
            )
            named = [
                match.name == code for match, code in zip(right, codes[returning], strict=True)
            ]
            result += [100 * np.mean([match.known for match in wrong]), 100 * np.mean(named)]
        return result, [gallery.threshold(far).supported for far in FARS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=resight.Run.open)
    parser.add_argument("unseen")
    options = parser.parse_args()
    vectors, samples = resight.embed(options.run, options.unseen)
    data = options.run, options.run.model(), vectors, samples.codes
    asked = (
        f"{word} at {far:.0%}" for far in FARS for word in ("Strangers accepted", "Known found")
    )
    print_header("Gallery", "Identities", "Items", *asked)
    cases = {"a tenth": (0.1, False), "half": (1, False), "half, and training's": (1, True)}
    for name, case in cases.items():
        results, supported = zip(*(rates(*data, *case, seed) for seed in range(DRAWS)), strict=True)
        mean, low, high = (f(results, axis=0) for f in (np.mean, np.min, np.max))
        cells = [f"{size:,.0f}" for size in mean[:2]]
        for at, is_supported in zip((2, 4), supported[0], strict=True):
            flag = "" if is_supported else ", flagged"
            cells += [
                f"{mean[at]:.2f}% ({low[at]:.1f} to {high[at]:.1f}){flag}",
                f"{mean[at + 1]:.0f}%",
            ]
        print_row(name, *cells)


if __name__ == "__main__":
    main()
