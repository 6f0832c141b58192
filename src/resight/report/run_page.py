"""Building a run's report.html from its folder alone."""

import shlex
from pathlib import Path

from resight import runs
from resight.config import Config
from resight.config_files import as_flags
from resight.data.protocol import SEEN, Trial
from resight.data.samples import SCORED
from resight.data.thumbnails import Thumbnails
from resight.files import replacing
from resight.metrics import verification
from resight.models.backbones import IN_PYTHON
from resight.report import curves, figures, verdict
from resight.report.html import write_page
from resight.report.strips import extreme_queries
from resight.runs import Run


def write_report(run: Run) -> None:
    metrics, log, samples, config = run.metrics, run.log, run.samples, run.config
    test = Trial.of(samples, *SCORED)
    embeddings = run.held_out_embeddings[test.rows]
    pairs = verification(**test.arguments(embeddings))
    threshold = run.calibration.threshold().score
    same, different = (
        rate[(pairs.roc.thresholds > threshold).sum()] for rate in (pairs.roc.tar, pairs.roc.far)
    )
    accepts = (
        f"accepts {same:.0%} of the same pairs here, and {different:.1%} of the different ones"
    )
    tsne = figures.tsne(embeddings, test.samples.codes)
    on_test = [
        ("CMC: the share of queries answered by each rank", figures.cmc(metrics)),
        (f"ROC over all pairs: AUC {pairs.auc:.1%}, EER {pairs.eer:.1%}", figures.roc(pairs.roc)),
        (f"Pair scores. The model's threshold {accepts}", figures.histograms(pairs.roc, threshold)),
        ("t-SNE of some identities, one colour each", tsne),
    ]
    strips = {}
    if run.has(runs.THUMBNAILS):
        strips = extreme_queries(test, embeddings, Thumbnails(run.file(runs.THUMBNAILS)))
    with replacing(run.path / runs.TSNE) as file:
        file.write(tsne)
    write_page(
        run.report,
        "run",
        name=samples.source.name,
        verdict=verdict.verdict(metrics),
        forecast=verdict.forecast_text(metrics, config, samples.source, "RUN"),
        metrics=metrics,
        seen=SEEN in metrics["caveats"],
        notes=[record for record in log if record["event"] == "note"],
        plots={"On the test identities": on_test, "Training": list(curves.of_training(log))},
        strips=strips,
        config=config,
        command=command(samples.source, config),
        from_python=IN_PYTHON in (config.loss, config.backbone) or not samples.source.is_absolute(),
    )


def command(data: Path, config: Config) -> str:
    """With every choice spelt out, so that it needs no other file."""
    # A recipe would come between the defaults and what is spelt out, and its values are all here.
    settings = config.model_dump(exclude_defaults=True, exclude={"recipe"})
    return shlex.join(["resight", "train", str(data), *as_flags(settings)])
