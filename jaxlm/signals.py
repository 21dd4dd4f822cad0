"""Ctrl-C and SIGTERM as an exception that is never lost, so that every `finally` runs.

Python raises KeyboardInterrupt wherever the program happens to be. Inside a callback of the garbage
collector, such as JAX's, it is swallowed. Inside the import of a C extension, it can crash.
"""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_REPEAT_SECONDS = 0.02


class Terminated(KeyboardInterrupt):
    """SIGTERM has asked the program to end, as Ctrl-C does."""


def _stop(number: int) -> KeyboardInterrupt:
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated()


def _imports_under_way(frame: FrameType | None) -> int:
    count = 0
    while frame is not None:
        count += frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return count


def _is_stopping() -> bool:
    """Whether the main thread is cleaning up after a signal."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


class _Handler:
    """From the first signal on, a thread repeats it until it has had its effect."""

    def __init__(self) -> None:
        self.number = 0
        self.ended = threading.Event()
        self.repeater = threading.Thread(target=self._repeat, daemon=True)
        self._outer_imports = _imports_under_way(sys._getframe())

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.number:
            self.number = number
            if not self.ended.is_set():
                self.repeater.start()
        is_importing = _imports_under_way(frame) > self._outer_imports
        if not (is_importing or self.ended.is_set() or _is_stopping()):
            raise _stop(self.number)

    def _repeat(self) -> None:
        while not self.ended.wait(_REPEAT_SECONDS):
            if sys.platform == "win32":
                _thread.interrupt_main(signal.Signals(self.number))
            else:  # A real signal also ends a wait for input.
                signal.pthread_kill(threading.main_thread().ident or 0, self.number)


@contextlib.contextmanager
def stopping_on(*numbers: int) -> Iterator[None]:
    """Inside, these signals raise KeyboardInterrupt.

    One that the caller handles or ignores is left alone.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = _Handler()
    usual = signal.default_int_handler, signal.SIG_DFL
    taken = [number for number in numbers if signal.getsignal(number) in usual]
    before = {number: signal.signal(number, handler) for number in taken}
    report_swallowed = sys.unraisablehook

    def report_others(swallowed: Any) -> None:
        if not isinstance(swallowed.exc_value, KeyboardInterrupt):
            report_swallowed(swallowed)

    sys.unraisablehook = report_others
    try:
        yield
    finally:
        handler.ended.set()
        if handler.repeater.is_alive():
            handler.repeater.join()
        sys.unraisablehook = report_swallowed
        for number, old_handler in before.items():
            signal.signal(number, old_handler)
    if handler.number:
        raise _stop(handler.number)
