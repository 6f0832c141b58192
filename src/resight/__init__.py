"""Metric learning and re-identification. Names load on first use, so importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from resight import losses as losses
    from resight.data.clusters import gaussian_clusters as gaussian_clusters
    from resight.diagnosis import Watch as Watch
    from resight.errors import InputError as InputError
    from resight.gallery import Gallery as Gallery
    from resight.metrics import Scores as Scores
    from resight.metrics import evaluate as evaluate
    from resight.models.model import Model as Model
    from resight.runs import Run as Run
    from resight.runs import load as load
    from resight.sampling import PKSampler as PKSampler
    from resight.workflows.audit import audit as audit
    from resight.workflows.cluster import cluster as cluster
    from resight.workflows.compare import compare as compare
    from resight.workflows.demo import demo as demo
    from resight.workflows.embed import embed as embed
    from resight.workflows.evaluate import evaluate_run as evaluate_run
    from resight.workflows.export import export as export
    from resight.workflows.identify import enroll as enroll
    from resight.workflows.identify import search as search
    from resight.workflows.identify import verify as verify
    from resight.workflows.report import rebuild_report as rebuild_report
    from resight.workflows.serve import serve as serve
    from resight.workflows.train import train as train
    from resight.workflows.tune import tune as tune

_HOMES = {
    "Gallery": "gallery",
    "InputError": "errors",
    "Model": "models.model",
    "PKSampler": "sampling",
    "Run": "runs",
    "Scores": "metrics",
    "Watch": "diagnosis",
    "audit": "workflows.audit",
    "cluster": "workflows.cluster",
    "compare": "workflows.compare",
    "demo": "workflows.demo",
    "embed": "workflows.embed",
    "enroll": "workflows.identify",
    "evaluate": "metrics",
    "evaluate_run": "workflows.evaluate",
    "export": "workflows.export",
    "gaussian_clusters": "data.clusters",
    "load": "runs",
    "rebuild_report": "workflows.report",
    "search": "workflows.identify",
    "serve": "workflows.serve",
    "train": "workflows.train",
    "tune": "workflows.tune",
    "verify": "workflows.identify",
}
__all__ = [*_HOMES, "losses"]


def __getattr__(name: str) -> Any:
    if name in ("diagnosis", "losses", "metrics"):
        return import_module(f"resight.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("resight")
    if name in _HOMES:
        return getattr(import_module(f"resight.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'resight' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
