"""Known individuals, stored and searched."""

from resight.gallery.answers import Answer, Candidate, Match
from resight.gallery.gallery import Gallery, Item
from resight.matching.decision import UNKNOWN

__all__ = ["UNKNOWN", "Answer", "Candidate", "Gallery", "Item", "Match"]
