"""The error for a mistake that the caller can put right."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command prints it alone."""


def require_one_of(what: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        close = get_close_matches(str(given), choices, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"Unknown {what} {given!r}.{hint} Choose from: {', '.join(choices)}.")


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < float("inf"):
            raise InputError(f"{name} must be above 0, not {value}.")


def require_count(least: int = 1, /, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def some_of(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message.

    >>> some_of(range(7), most=3)
    '0, 1, 2 and 4 more'
    """
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "identity"), counted(1200, "identity")
    ('1 identity', '1,200 identities')
    """
    plural = noun[:-1] + "ies" if noun.endswith("ty") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def require_extra(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{what} needs an extra: pip install 'resight[{extra}]'.")
