"""Where a run's messages go, and how they show its figures. Nothing here imports JAX."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from jaxlm.errors import for_terminal, log
from jaxlm.store.progress import Metrics


class _AboveBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not end the run.
            tqdm.write(for_terminal(record), file=sys.stderr)


@contextlib.contextmanager
def logging_to(file: Path, quiet: bool) -> Iterator[None]:
    """Send the package's messages to standard error, and to a file with their times."""
    handlers: list[logging.Handler] = [_AboveBar(logging.WARNING if quiet else logging.INFO)]
    if not quiet:
        handlers.append(logging.FileHandler(file, encoding="utf-8"))
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    before = log.handlers, log.level, log.propagate
    log.handlers = handlers
    log.propagate = False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)
        for handler in handlers:
            handler.close()


def format_metrics(metrics: Metrics) -> str:
    shown = {name: value for name, value in metrics.items() if isinstance(value, float)}
    return ", ".join(
        f"{name} {value:{'.4f' if value < 10 else '.2f' if value < 1e7 else '.3g'}}"
        for name, value in shown.items()
    )
