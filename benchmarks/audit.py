"""Finding planted label errors, beside cleanlab on the same embeddings.

python -m benchmarks.audit FOLDER [--noise random look-alike] [--time 5m]

FOLDER is labelled images, such as Omniglot's images_evaluation. A look-alike is the identity with
the nearest centre under a model that trained briefly on the true labels.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import resight
from benchmarks.measure import interleaved, print_header, print_row
from resight.diagnosis import audit_labels
from resight.metrics.geometry import unit_rows


def look_alikes(run):
    codes = run.samples.codes
    centres = unit_rows(np.stack([run.embeddings[codes == c].mean(0) for c in np.unique(codes)]))
    return (centres @ centres.T - 2 * np.eye(len(centres))).argmax(1)


def relabelled(samples, targets, share, folder):
    """Links to the images, a share of them under the wrong identity. Returns those links' names."""
    codes, moved = samples.codes, np.random.default_rng(0).permutation(len(samples))
    moved = moved[: round(share * len(moved))]
    codes[moved] = targets[moved]
    names = [f"id{code}/{row}{Path(samples.paths[row]).suffix}" for row, code in enumerate(codes)]
    for name, path in zip(names, samples.paths, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(samples.source / path)
    return {names[row] for row in moved}


def by_cleanlab(embeddings, codes):
    """Its documented way from features alone: class probabilities from the nearest neighbours."""
    from cleanlab import Datalab

    lab = Datalab({"label": codes}, label_name="label", verbosity=0)
    lab.find_issues(features=embeddings, issue_types={"label": {}})
    issues = lab.get_issues("label")
    return -issues["label_score"].to_numpy(), issues["is_label_issue"].to_numpy()


def by_cleanlab_with_a_classifier(embeddings, codes):
    """Its other documented way: cross-validated probabilities, here from logistic regression."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    model = LogisticRegression(C=10, max_iter=50)
    chances = cross_val_predict(model, embeddings, codes, cv=5, method="predict_proba")
    quality = get_label_quality_scores(codes, chances, method="normalized_margin")
    return -quality, find_label_issues(codes, chances, n_jobs=1)


def by_resight(embeddings, codes):
    audit = audit_labels(embeddings, codes)
    return audit.suspicion.clip(-99), audit.is_wrong


def measure(noise, audit, wrong):
    data = audit.embeddings, audit.samples.codes
    contenders = {
        "resight": by_resight,
        "cleanlab, neighbours": by_cleanlab,
        "cleanlab, classifier": by_cleanlab_with_a_classifier,
    }
    results = {}
    work = {n: lambda n=n, f=f: results.update({n: f(*data)}) for n, f in contenders.items()}
    for name, took in interleaved(work, least=1).items():
        ranking, flagged = results[name]
        rates = (
            average_precision_score(wrong, ranking),
            wrong[flagged].mean(),
            flagged[wrong].mean(),
        )
        print_row(noise, name, *(f"{rate:.3f}" for rate in rates), f"{took:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--noise", nargs="+", default=["random", "look-alike"])
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--time")
    options = parser.parse_args()
    print_header("Noise", "Method", "AP", "Precision", "Recall", "Seconds")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run = resight.train(options.data, folder / "true", epochs=4, test_share=0.02)
        samples, codes = run.samples, run.samples.codes
        shifts = np.random.default_rng(1).integers(1, codes.max() + 1, len(codes))
        targets = {
            "random": (codes + shifts) % (codes.max() + 1),
            "look-alike": look_alikes(run)[codes],
        }
        for noise in options.noise:
            moved = relabelled(samples, targets[noise], options.share, folder / noise)
            began = time.monotonic()
            audit = resight.audit(folder / noise, folder / f"{noise}-audit", time=options.time)
            print_row(noise, "the whole command", "", "", "", f"{time.monotonic() - began:.0f}")
            measure(noise, audit, np.array([path in moved for path in audit.samples.paths]))


if __name__ == "__main__":
    main()
