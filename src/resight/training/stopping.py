"""Ctrl-C and SIGTERM, put off until a step is over and its work is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int):
        super().__init__(signal.Signals(number).name)
        self.exit_code = 128 + number


@dataclass
class Request:
    """number: The signal that has come, or 0."""

    number: int = 0

    def __call__(self, number: int, _: Any) -> None:
        if self.number:  # asked twice
            stop_at_once(number, _)
        self.number = number


def stop_at_once(number: int, _: Any) -> NoReturn:
    raise Stopped(number)


@contextmanager
def on_signals(handler: Any) -> Iterator[None]:
    can_listen = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if can_listen else []
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
