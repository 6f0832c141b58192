"""The names of a run folder's files. docs/reference/formats.md describes them."""

from resight.events import Looked, Note, Stepped, Validated
from resight.findings import Finding

FORMAT = 5

MANIFEST = "resight.json"
CONFIG = "config.json"
SAMPLES = "samples.json"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.pt"
REFIT_CHECKPOINT = "checkpoint-refit.pt"
FINAL_CHECKPOINT = "checkpoint-final.pt"
LOG = "log.jsonl"
METRICS = "metrics.json"
EMBEDDINGS = "embeddings.npy"
THUMBNAILS = "thumbnails.npz"
KEYPOINTS = "keypoints.zip"
REPORT = "report.html"
EXPORTS = "model.onnx", "model-int8.onnx"
GALLERY = "gallery.db"
TSNE = "tsne.png"
HELD_OUT_MODEL = "held-out.safetensors"
HELD_OUT_EMBEDDINGS = "held-out.npy"
TENSORBOARD = "tensorboard"
EMBEDDINGS_BY = {MODEL: EMBEDDINGS, HELD_OUT_MODEL: HELD_OUT_EMBEDDINGS}
CHECKPOINTS = [CHECKPOINT, "checkpoint-[0-9]*.pt", REFIT_CHECKPOINT, FINAL_CHECKPOINT]
FILES = [
    *(CONFIG, SAMPLES, MODEL, HELD_OUT_MODEL, LOG, *CHECKPOINTS),
    *(f"{TENSORBOARD}/events.out.tfevents.*", *EMBEDDINGS_BY.values(), THUMBNAILS, KEYPOINTS),
    *(TSNE, REPORT, *EXPORTS, METRICS),
]
#: What the log calls each event. These are stored, so they stay if a class is renamed.
EVENTS = {
    Note: "note",
    Stepped: "stepped",
    Validated: "validated",
    Looked: "looked",
    Finding: "finding",
}
