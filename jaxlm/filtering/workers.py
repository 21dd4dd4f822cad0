"""Judging chunks of text in this process, in local workers, or on a Dask cluster."""

import contextlib
import hashlib
import os
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from jaxlm.errors import JaxlmError, UsageError, first_line, need_extra
from jaxlm.filtering.judging import Judge, Verdict

T = TypeVar("T")
_CONNECT_SECONDS = 10
# A worker's one judge, by the checksum of its pickle.
_judges: dict[str, Judge] = {}
_turn = threading.Lock()


class Workers(NamedTuple):
    submit: Callable[[list[str]], Any]  # Gives a future.
    ahead: Callable[[], int]  # How many chunks to keep under way.

    def judged(
        self, items: Iterable[T], texts: Callable[[T], list[str]]
    ) -> Iterator[tuple[T, list[Verdict]]]:
        """In the order of the items."""
        pending: deque[tuple[T, Any]] = deque()
        for item in items:
            pending.append((item, self.submit(texts(item))))
            while len(pending) > self.ahead():
                done, future = pending.popleft()
                yield done, future.result()
        while pending:
            done, future = pending.popleft()
            yield done, future.result()


def _thread_limits(count: int) -> dict[str, str]:
    """For our kernels and onnxruntime, for XLA, and for NumPy."""
    return dict.fromkeys(("LOKY_MAX_CPU_COUNT", "PJRT_NPROC", "OMP_NUM_THREADS"), str(count))


def _load(key: str, pickled: bytes) -> None:
    if key not in _judges:
        _judges.clear()
        _judges[key] = pickle.loads(pickled)


def _start_locally(key: str, pickled: bytes, parent: int) -> None:
    """A worker ends with its parent, even if that is killed."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    _load(key, pickled)


def _judge_locally(key: str, texts: list[str]) -> list[Verdict]:
    return _judges[key](texts)


def _judge_on_dask(key: str, pickled: bytes, texts: list[str]) -> list[Verdict]:
    """A worker's tasks take turns, each with all its threads."""
    from distributed import get_worker

    with _turn:
        os.environ.update(_thread_limits(get_worker().state.nthreads))
        _load(key, pickled)
        return _judges[key](texts)


@contextlib.contextmanager
def started(judge: Judge, count: int | None, scheduler: str | None) -> Iterator[Workers]:
    if count is None and scheduler is None:

        def at_once(texts: list[str]) -> Future[list[Verdict]]:
            future: Future[list[Verdict]] = Future()
            future.set_result(judge(texts))
            return future

        yield Workers(at_once, lambda: 0)
        return
    pickled = pickle.dumps(judge)
    key = hashlib.sha256(pickled).hexdigest()
    with (
        _on_dask(key, pickled, scheduler)
        if scheduler
        else _local(key, pickled, count or 1) as workers
    ):
        yield workers


@contextlib.contextmanager
def _local(key: str, pickled: bytes, count: int) -> Iterator[Workers]:
    import loky

    pool = loky.ProcessPoolExecutor(
        count,
        initializer=_start_locally,
        initargs=(key, pickled, os.getpid()),
        env=_thread_limits(1) | {"JAX_PLATFORMS": "cpu"},
    )
    try:
        yield Workers(lambda texts: pool.submit(_judge_locally, key, texts), lambda: 2 * count)
    except loky.BrokenProcessPool:
        raise JaxlmError(
            "a worker was killed, perhaps for lack of memory; "
            "run the same command again to go on, with fewer --workers"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def _on_dask(key: str, pickled: bytes, scheduler: str) -> Iterator[Workers]:
    """The scheduler keeps the model, so a worker that comes or restarts later gets it too."""
    need_extra("dask", "--scheduler", "distributed")
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"no Dask scheduler answers at {scheduler} ({first_line(error)}); "
            "start one with `dask scheduler`, and give its address"
        ) from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        model = client.submit(bytes, pickled, key=f"jaxlm-{key}")

        def submit(texts: list[str]) -> Any:
            return client.submit(_judge_on_dask, key, model, _Opaque(texts), pure=False)

        try:
            yield Workers(submit, lambda: 2 * max(len(client.nthreads()), 1))
        except KilledWorker:
            raise JaxlmError(
                "several workers died on one chunk; "
                "check their logs and memory, and run the same command again to go on"
            ) from None


class _Opaque(list[str]):
    """Dask would search a plain list for the names of its own tasks."""
