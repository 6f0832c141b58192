"""Telling from a tree of folders whose picture each file is."""

import re
import unicodedata
from collections import Counter
from statistics import median

from resight.data.samples import DISTRACTOR
from resight.data.walk import Parts
from resight.errors import some_of

# Market-1501 and its look-alikes: 0002_c1s1_000451_03.jpg is identity 0002, seen by camera 1.
_MARKET_NAME = re.compile(r"(-1|\d+)_c(\d+)(s\d+)?[_.]")

# Sub-folders with names like these are views of one individual, however many there are.
_OCCASION = re.compile(
    r"(left|right|front|back|rear|side|top|c|cam|camera|view|day|week|month|session|visit"
    r"|encounter|sighting|track|tracklet|seq|sequence|video|clip|burst)([\W_\d].*)?"
    r"|(19|20)\d\d(\D.*|\d{4})?|\d\d?[-._]\d\d?[-._]\d{2,4}.*",
    re.IGNORECASE,
)
_MANY_SUBFOLDERS = 8


def camera_of(name: str) -> int | None:
    match = _MARKET_NAME.match(name)
    return int(match[2]) if match else None


def named_identities(files: list[Parts]) -> list[str] | None:
    """From the file names, if they all lie in one folder and are named as Market-1501's are."""
    matches = [_MARKET_NAME.match(parts[-1]) for parts in files]
    if len({parts[:-1] for parts in files}) > 1 or not all(matches):
        return None
    # Market's 0000 gathers false detections, so each is a distractor that matches nothing.
    return [DISTRACTOR + m.string if m[1] == "0000" and m[3] else m[1] for m in matches if m]


def folder_identities(files: list[Parts], depth: int | None) -> list[str]:
    """The folder, cut to `depth` levels. Empty for a file that lies in no folder."""
    names = {
        folder: unicodedata.normalize("NFC", "/".join(folder[:depth]))
        for folder in {parts[:-1] for parts in files}
    }
    return [names[parts[:-1]] for parts in files]


def rival_readings(files: list[Parts]) -> str:
    """A line for each, if the deepest folders could be individuals or views of them."""
    folders = sorted({parts[:-1] for parts in files} - {()})
    parents = Counter(folder[:-1] for folder in folders)
    if len(parents) < 2:
        return ""
    depths = {len(folder) for folder in folders}
    if len(depths) == 1 and max(parents.values()) == 1:
        return ""  # as in zebra1/photos/: both readings group the files alike
    occasions = sum(bool(_OCCASION.fullmatch(folder[-1])) for folder in folders)
    crowded = median(parents.values()) >= _MANY_SUBFOLDERS
    if len(depths) == 1 and crowded and occasions < len(folders) / 4:
        return ""
    readings = []
    for depth in range(1, max(depths) + 1):
        names = sorted({"/".join(folder[:depth]) for folder in folders})
        if len(names) > 1:
            readings.append(
                f"  --identity-depth {depth}: {len(names):,} identities ({some_of(names, 3)})"
            )
    return "\n".join(readings)
