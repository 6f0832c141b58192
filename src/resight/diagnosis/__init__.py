"""Why a training fails, and which labels are wrong."""

from resight.diagnosis.labels import LabelAudit, audit_labels
from resight.diagnosis.watch import Watch, check_batch
from resight.findings import Finding

__all__ = ["Finding", "LabelAudit", "Watch", "audit_labels", "check_batch"]
