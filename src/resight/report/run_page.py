"""Building report.html from a run folder alone."""

from base64 import b64encode
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from resight import runs
from resight.data.protocol import SEEN, Trial
from resight.data.samples import SCORED
from resight.data.thumbnails import Thumbnails
from resight.files import replacing
from resight.report import figures
from resight.runs import Run

_STRIPS, _NEIGHBOURS = 4, 8


def write_report(run: Run) -> None:
    metrics, log, samples = run.metrics, run.log, run.samples
    test = Trial.of(samples, *SCORED)
    embeddings = run.held_out_embeddings[test.rows]
    plots = [
        *figures.curves(log),
        (
            "CMC on the test identities",
            figures.cmc(metrics["test"]["cmc"], metrics["untrained"]["cmc"]),
        ),
        (
            "t-SNE of some test identities, one colour each",
            figures.tsne(embeddings, test.samples.codes),
        ),
    ]
    templates = Environment(
        loader=PackageLoader("resight.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda data: b64encode(data).decode()
    templates.filters["percent"] = lambda rate: f"{100 * rate:.1f}"
    templates.filters["count"] = "{:,.0f}".format
    page = templates.get_template("report.html.jinja").render(
        name=samples.source.name,
        metrics=metrics,
        seen=SEEN in metrics["caveats"],
        notes=[record for record in log if record["event"] == "note"],
        plots=plots,
        strips=_hardest_queries(run, test, embeddings) if run.has(runs.THUMBNAILS) else [],
        config=run.config.model_dump(exclude_none=True),
    )
    with replacing(run.report) as file:
        file.write(page.encode(errors="replace"))


def _hardest_queries(run: Run, test: Trial, embeddings: np.ndarray) -> list[list[dict[str, Any]]]:
    """Each with its nearest gallery items, less those that the scores ignore."""
    thumbnails, labels, views = (
        Thumbnails(run.file(runs.THUMBNAILS)),
        test.samples.labels,
        test.samples.views,
    )
    queries, gallery = test.sides()
    gallery = queries if gallery is None else gallery
    scored = test.scores(embeddings).queries
    strips = []
    for query in queries[scored["row"][scored["ap"].argsort()[:_STRIPS]]]:
        ranked = gallery[np.argsort(-(embeddings @ embeddings[query])[gallery])]
        same_view = ranked == query if views is None else views[ranked] == views[query]
        shown = ranked[~(same_view & (labels[ranked] == labels[query]))][:_NEIGHBOURS]
        strips.append(
            [
                {
                    "jpeg": thumbnails[test.rows[row]],
                    "label": labels[row],
                    "match": labels[row] == labels[query],
                }
                for row in (query, *shown)
            ]
        )
    return strips
