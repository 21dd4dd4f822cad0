"""What the benchmarks share: the models, contenders that take turns, and the form of a result."""

import contextlib
import dataclasses
import importlib.metadata
import json
import multiprocessing
import os
import pkgutil
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

import jaxlm

_NOVELS = {"data.train": "{data}/novels/novels.txt.xz"}
_SPOKEN = _NOVELS | {"data.normalize": "speech"}
_GERMAN = {"data.dir": "{data}/multi30k", "data.source": "de", "data.target": "en"}
_CAPTIONS = {"data.train": "{folder}/speech/train.txt", "data.min_count": 1, "data.holdout": 0.02}
_ONE_LAYER = {"model.layers": 1, "model.embedding_size": 192, "train.epochs": 5}
# Each model's config, and the keys that differ from its defaults.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "half-minute": ("sentence_lm", _SPOKEN | {"train.minutes": 0.5}),
    "one-minute": ("sentence_lm", _SPOKEN | {"train.minutes": 1}),
    "three-minute": ("sentence_lm", _SPOKEN | {"train.minutes": 3}),
    "default": ("sentence_lm", _SPOKEN),
    "subwords": ("sentence_lm", _NOVELS | {"train.minutes": 1}),
    "captions": ("sentence_lm", _SPOKEN | _CAPTIONS | _ONE_LAYER),
    "translator": ("seq2seq", _GERMAN | {"train.epochs": 1}),
    "classifier": ("classifier", {"data.train": "{data}/banking77/train.csv"}),
    "vectors": ("cbow", _NOVELS),
}


@dataclasses.dataclass(frozen=True)
class Bench:
    """`data` has the public corpora. `folder` keeps all that is made, so that a run can resume."""

    data: Path
    folder: Path

    def run(self, name: str) -> Path:
        """One of the `MODELS`, trained with empty caches."""
        config, keys = MODELS[name]
        path = self.folder / name
        with filelock.FileLock(f"{path}.lock"), tempfile.TemporaryDirectory() as cache:
            if not (path / "result.json").exists():
                shutil.rmtree(path, ignore_errors=True)  # A resumed run's time would not compare.
                forms = (f"--config.{key}={value}" for key, value in keys.items())
                flags = [form.format(data=self.data, folder=self.folder) for form in forms]
                command("train", f"--config={config}", *flags, f"--workdir={path}", cache=cache)
        return path

    def int8(self, name: str) -> Path:
        path = self.folder / f"{name}-int8"
        if not path.exists():
            jaxlm.load(self.run(name)).export(path, "portable", int8=True)
        return path

    def result(self, name: str) -> dict[str, Any]:
        return json.loads((self.run(name) / "result.json").read_bytes())


class Figures(NamedTuple):
    """What a benchmark found."""

    tables: Mapping[str, Sequence[Sequence[str]]]  # By name. The first row is the header.
    headlines: Sequence[Sequence[str]] = ()  # The README's rows: the job, jaxlm, and the peer.
    points: Sequence[tuple[str, str, float, float]] = ()  # A plot's x axis, a series, x and y.


class Turns(NamedTuple):
    """One contender's."""

    seconds: list[float]
    results: list[Any]
    megabytes: float  # Its process's peak.

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def race(entries: Mapping[str, tuple[Any, ...]], requests: Iterable[Any]) -> dict[str, Turns]:
    """The contenders take each request in turn, so that all see the same machine.

    An entry is the arguments of `contender`. The first request only warms them up.
    """
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(contender(*entry)) for name, entry in entries.items()}
        _, *rounds = [{name: run(request) for name, run in runs.items()} for request in requests]
    found = {}
    for name in entries:
        seconds, results, megabytes = zip(*(turn[name] for turn in rounds), strict=True)
        found[name] = Turns(list(seconds), list(results), megabytes[-1])
    return found


def ratio(mine: Sequence[float], theirs: Sequence[float]) -> str:
    """From each round's seconds: how many times as fast we are, as the rounds' median and range."""
    ratios = sorted(b / a for a, b in zip(mine, theirs, strict=True))
    return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def command(*words: object, stdin: str = "", cache: str = "") -> float:
    """The seconds that `jaxlm` takes with these words, from the start of its process."""
    line = [sys.executable, "-m", "jaxlm", *map(str, words)]
    environment = os.environ | ({"JAXLM_CACHE": cache} if cache else {})
    options: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "env": environment}
    seconds, done = timed(lambda: subprocess.run(line, input=stdin.encode(), **options))
    if done.returncode:
        sys.exit(done.stderr.decode())
    return seconds


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    with contextlib.suppress(OSError):  # Linux's rusage would count the parent's peak too.
        kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kilobytes) * 1024 / 1e6
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def _serve(pipe: Any, prepare: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    work = prepare(*arguments)
    while (request := pipe.recv()) is not None:
        pipe.send((*timed(lambda: work(*request)), peak_megabytes()))


@contextlib.contextmanager
def contender(prepare: Callable[..., Any], *arguments: Any) -> Iterator[Callable[..., Any]]:
    """`prepare` returns the work, in a process of its own.

    Calling the result does it once, and gives (seconds, result, peak megabytes).
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, prepare, arguments))
    process.start()
    theirs.close()

    def run(*request: Any) -> Any:
        ours.send(request)
        return ours.recv()

    try:
        yield run
    finally:
        with contextlib.suppress(OSError):
            ours.send(None)
        process.join()


def on_core(core: int, function: str) -> Callable[..., Any]:
    """For `contender`: the function of this name, in a process that keeps to one core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})
    return pkgutil.resolve_name(function)


def torch_device() -> str:
    """A GPU if there is one, unless JAX is kept from it."""
    has_gpu = shutil.which("nvidia-smi") and os.environ.get("JAX_PLATFORMS") != "cpu"
    return "cuda" if has_gpu else "cpu"


def _product() -> Callable[[], float]:
    import jax

    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    square = jax.jit(lambda x: x @ x)

    def gigaflops() -> float:
        seconds = min(timed(lambda: square(matrix).block_until_ready())[0] for _ in range(8))
        return 2 * size**3 / seconds / 1e9

    return gigaflops


def peak_gigaflops() -> float:
    """Of a large float32 matrix product in JAX, on the device that it would train on."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Contenders share the GPU.
    with contender(_product) as run:
        return run()[1]


def describe_machine(*packages: str) -> str:
    name = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        about = Path("/proc/cpuinfo").read_text()
        name = about.split("model name")[1].splitlines()[0].strip(" \t:")
    if torch_device() == "cuda":
        cards = subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader")
        name += f" and {cards.splitlines()[0]}"
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    speed = f"{peak_gigaflops():,.0f} GFLOP/s in float32"
    return f"{name}, at {speed}, with Python {platform.python_version()}, {versions}"
