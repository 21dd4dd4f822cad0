"""Ctrl-C always stops the program, wherever it arrives."""

import gc
import signal
import sys
import time

import pytest

from jaxlm.signals import Terminated, stopping_on


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    """A shell has its background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def work(seconds=5):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.001)
    pytest.fail("the signal was lost")


def test_a_signal_that_the_garbage_collector_swallows_comes_again(capsys):
    def callback(phase, about):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), stopping_on(signal.SIGINT):
        gc.callbacks.append(callback)
        gc.collect()
        work()
    assert (
        not capsys.readouterr().err
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


def test_an_import_is_finished_first_and_cleaning_up_is_not_interrupted(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text(
        "import signal\nsignal.raise_signal(signal.SIGTERM)\nwhole = True\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cleaned = []
    with pytest.raises(Terminated), stopping_on(signal.SIGTERM):
        try:
            __import__("slow_to_import")
            work()
        finally:
            time.sleep(0.1)
            cleaned.append(True)
    assert sys.modules.pop("slow_to_import").whole and cleaned
