import gc
import importlib.metadata
import os
import sys
import zlib

import pytest
from filelock import FileLock
from hypothesis import settings

# The models here are tiny, so compiling takes longer than running.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later versions refuse this flag.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
else:
    os.environ["XLA_FLAGS"] += " --xla_backend_extra_options=xla_cpu_disable_tiled_emitter"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Each worker has one core, and these libraries' spare threads would spin on the others'.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(50_000, 20, 100)  # Tracing makes many objects that live on.
settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=2, help="how often to kill each task's run")
    parser.addoption(
        "--thorough", action="store_true", help="try every command on every damaged file"
    )


@pytest.fixture(scope="session", autouse=True)
def shared_folder(tmp_path_factory):
    """For what all of pytest's workers share: the caches, the corpus and the finished runs."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["JAXLM_CACHE"] = str(folder / "cache")
    from jaxlm.runs.compilation import compilation_cache

    with compilation_cache():
        yield folder


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    """So that no test writes into the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def corpus(shared_folder):
    from tests.helpers import write_corpus

    with FileLock(shared_folder / "corpus.lock"):
        return folder if (folder := shared_folder / "corpus").exists() else write_corpus(folder)


@pytest.fixture(scope="session")
def trained(shared_folder, corpus):
    """A function from a config's name and overrides to a finished run folder, which must not be
    changed.
    """
    import jaxlm
    from tests.helpers import tiny

    def get(name, **overrides):
        run = shared_folder / f"{name}-{zlib.crc32(str(sorted(overrides.items())).encode())}"
        with FileLock(f"{run}.lock"):
            if not (run / "result.json").exists():
                jaxlm.train(tiny(name, corpus, **overrides), run)
        return run

    return get


@pytest.fixture(scope="session")
def exported(shared_folder, trained):
    """Likewise, to a portable export."""
    import jaxlm

    def get(name):
        folder = shared_folder / f"{name}-portable"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                jaxlm.load(trained(name)).export(folder, "portable")
        return folder

    return get


@pytest.fixture
def one_bucket(monkeypatch):
    """Pads all lines to one length, so that a test which is not about batching compiles each step
    once.
    """
    monkeypatch.setattr(
        "jaxlm.text.batching.sentences.choose_buckets", lambda lengths, *_: lengths[-1:]
    )


@pytest.fixture
def set_sizes(monkeypatch):
    """A function that changes some of this platform's batch, chunk and unroll sizes."""
    import jax

    from jaxlm.kernels.platforms import SIZES, sizes

    return lambda **changes: monkeypatch.setitem(
        SIZES, jax.default_backend(), sizes()._replace(**changes)
    )


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process. Gives the exit code, the output and the log."""
    from jaxlm.cli import main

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
