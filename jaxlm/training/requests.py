"""Reasons to save between epochs: the clock, SIGTERM and Ctrl-C."""

import enum
import signal
import threading
import time
from typing import Any


class Request(enum.IntEnum):
    """Each host sends one along with its rows. The step returns the greatest, so all act on it at the same step."""

    NONE = 0
    SAVE = 1
    STOP = 2


class Requests:
    """While open, a signal asks to save and stop. A second Ctrl-C stops at once."""

    def __init__(self, minutes: float) -> None:
        self.interval = 60 * minutes
        self.signal = 0
        self._handlers: dict[int, Any] = {}
        self.saved()

    def __enter__(self) -> "Requests":
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        self.signal = number
        if number == signal.SIGINT:  # Schedulers often repeat SIGTERM, which must not cut the save short.
            signal.signal(number, self._at_once)

    @property
    def _at_once(self) -> Any:
        earlier = self._handlers[signal.SIGINT]
        return earlier if callable(earlier) else signal.default_int_handler

    def saved(self) -> None:
        self._due = time.monotonic() + self.interval

    def current(self) -> Request:
        if self.signal:
            return Request.STOP
        return Request.SAVE if time.monotonic() >= self._due else Request.NONE
