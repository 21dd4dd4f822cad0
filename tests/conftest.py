import os
import sys

import pytest
from hypothesis import settings

# The models here are tiny, so compiling takes longer than running.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=2, help="how often to kill each task's run")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    os.environ["JAXLM_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from tests.helpers import write_corpus

    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus):
    """A function from a config's name and overrides to a finished run folder, which must not be changed."""
    import jaxlm
    from tests.helpers import tiny

    runs = {}

    def get(name, **overrides):
        key = name, str(overrides)
        if key not in runs:
            runs[key] = tmp_path_factory.mktemp(name)
            jaxlm.train(tiny(name, corpus, **overrides), runs[key])
        return runs[key]

    return get


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process and in an empty folder. Gives the exit code, the output and the log."""
    from jaxlm.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words, stdin=""):
        (tmp_path / ".stdin").write_text(stdin, encoding="utf-8")
        capsys.readouterr()
        with (tmp_path / ".stdin").open() as file, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", file)
            return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Runs the command, checks for exit code 2 and a single line, and gives that line."""

    def run(*words, **options):
        code, out, err = cli(*words, **options)
        assert (code, out, err.count("\n")) == (2, "", 1), err
        return err

    return run
