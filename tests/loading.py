"""For tests that give many commands on one run, and are not about loading it."""

import functools
from pathlib import Path

import pytest

import jaxlm
from jaxlm.runs.loading import load


@functools.lru_cache(maxsize=8)
def _load(folder, written, trust_code):
    return load(folder, trust_code=trust_code)


@pytest.fixture(autouse=True)
def loaded_once(monkeypatch):
    """Import this into a test file.

    A loaded run keeps its backend, so only its first command builds that.
    """

    def cached(run, *, trust_code=False):
        if not (result := Path(run, "result.json").resolve()).exists():
            return load(run, trust_code=trust_code)
        return _load(result.parent, result.stat().st_mtime_ns, trust_code)

    monkeypatch.setattr(jaxlm, "load", cached)
