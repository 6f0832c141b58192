"""Durations, sizes and the other values that people type."""

import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

WHOLE_PICTURE = "0,0,1,1"

_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
_MOST_SECONDS = 366 * 24 * 3600
_SPAN = r"(?<!\d)(\d+(?:\.\d+)?)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def seconds(duration: str) -> float:
    """
    >>> seconds("1h 30m"), seconds("2.5 minutes")
    (5400.0, 150.0)
    """
    text = duration.strip().lower()
    total = sum(float(n) * _SECONDS_IN[unit[0]] for n, unit in re.findall(_SPAN, text))
    if not re.fullmatch(f"({_SPAN})+", text) or not total:
        raise ValueError(f"{duration!r} is not a duration; give it a unit, as in 90s, 5m or 1h30m")
    if total > _MOST_SECONDS:
        raise ValueError("a duration may be a year at most")
    return total


def pixels(size: str) -> tuple[int, int]:
    """Height and width.

    >>> pixels("128x64"), pixels("96")
    ((128, 64), (96, 96))
    """
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x×X*,]\s*(\d+)\s*)?", size)
    if not match or not all(8 <= int(side) <= 2048 for side in match.groups(match[1])):
        raise ValueError(
            f"{size!r} is not a size; give height x width, each 8 to 2048, as in 128x64"
        )
    return int(match[1]), int(match[2] or match[1])


def edges(region: str) -> tuple[float, float, float, float]:
    """Left, top, right and bottom.

    >>> edges("0, 0.1, 1, 0.6")
    (0.0, 0.1, 1.0, 0.6)
    """
    with suppress(ValueError):
        left, top, right, bottom = map(float, re.split(r"\s*,\s*|\s+", region.strip()))
        spans = (left, right), (top, bottom)
        if all(low >= 0 and high <= 1 and round(high - low, 6) >= 0.1 for low, high in spans):
            return left, top, right, bottom
    raise ValueError(
        f"{region!r} is not a region; give left, top, right and bottom from 0 to 1, at least 0.1 "
        "apart, as in 0,0.1,1,0.6"
    )


def window(region: str, size: tuple[int, ...]) -> tuple[slice, slice]:
    """The region's rows and columns in a picture of this size."""
    left, top, right, bottom = edges(region)

    def span(low: float, high: float, side: int) -> slice:
        length = round((high - low) * side)
        start = min(round(low * side), side - length)
        return slice(start, start + length)

    return span(top, bottom, size[0]), span(left, right, size[1])


def _region(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return ",".join(f"{edge:g}" for edge in edges(text))


def _duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}s"
    seconds(str(value))
    return value


def _interval(value: Any) -> Any:
    return str(int(value)) if re.fullmatch(r"0*[1-9]\d*", str(value)) else _duration(value)


def _depth(value: int) -> int:
    if value < 1 and value != -1:
        raise ValueError(f"it is a number of levels, or -1 for the last alone, not {value}")
    return value


def _absolute(path: Any) -> Any:
    return str(Path(path).expanduser().absolute()) if isinstance(path, str | Path) else path


def _assignments(value: Any) -> Any:
    if isinstance(value, dict):
        value = [f"{role}={heading}" for role, heading in value.items()]
    value = [value] if isinstance(value, str) else value
    for each in value if isinstance(value, list) else []:
        if not re.fullmatch(r"\s*\w+\s*=.*\S.*", str(each)):
            raise ValueError(f"give a role and a heading, as in label=Tag, not {each!r}")
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is none that Python knows, as cp1252 or gbk are") from None
    return name


def _size(value: Any) -> str:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return "{}x{}".format(*pixels(text))


Duration = Annotated[str, BeforeValidator(_duration)]
Interval = Annotated[str, BeforeValidator(_interval)]
ImageSize = Annotated[str, BeforeValidator(_size)]
Region = Annotated[str, BeforeValidator(_region)]
AbsolutePath = Annotated[str, BeforeValidator(_absolute)]
Depth = Annotated[int, AfterValidator(_depth)]
Assignments = Annotated[list[str], BeforeValidator(_assignments)]
Encoding = Annotated[str, AfterValidator(_encoding)]
