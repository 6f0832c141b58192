"""A folder that one command writes, and that nothing else is lost in."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from resight.errors import InputError

_LOCK = ".lock"


def free_path(name: str) -> Path:
    """runs/NAME, or the first of runs/NAME-2, runs/NAME-3 and so on that is not taken."""
    candidates = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())


def is_occupied(folder: Path) -> bool:
    return folder.exists() and any(entry.name != _LOCK for entry in folder.iterdir())


@contextmanager
def claimed(folder: Path, marker: str, refusal: str | None) -> Iterator[None]:
    """Hold the folder against other runs. It must be empty, or hold earlier work of this kind.

    Such work is known by the file `marker`. It is an error too, if a `refusal` says why.
    """

    def require_free() -> None:
        if (folder / marker).is_file():
            if refusal:
                raise InputError(f"{folder} {refusal}")
        elif is_occupied(folder):
            raise InputError(
                f"{folder} is not empty, and is no run of this command. Give another --out."
            )

    require_free()
    is_new, lock = not folder.exists(), FileLock(folder / _LOCK, timeout=0)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Give another --out.") from None
    try:
        require_free()  # another run may have come and gone since
        yield
    finally:
        lock.release()
        if is_new and not is_occupied(folder):
            (folder / _LOCK).unlink(missing_ok=True)
            folder.rmdir()
