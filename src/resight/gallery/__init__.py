"""Known individuals, stored and searched."""

from resight.gallery.gallery import UNKNOWN, Gallery, Item, Match

__all__ = ["UNKNOWN", "Gallery", "Item", "Match"]
