"""Marks the tests that `pytest -m quick` runs: they compile little, or share tiny runs."""

import pytest

QUICK = (
    "tests/cli/test_advice.py",
    "tests/cli/test_extras.py",
    "tests/cli/test_flags.py",
    "tests/cli/test_help.py",
    "tests/cli/test_inputs.py",
    "tests/cli/test_start.py",
    "tests/manual/",
    "tests/ops/",
    "tests/runs/test_library.py::test_every_imported_library",
    "tests/test_manual.py::test_every_key",
    "tests/test_manual.py::test_the_",
    "tests/text/",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(QUICK):
            item.add_marker(pytest.mark.quick)
