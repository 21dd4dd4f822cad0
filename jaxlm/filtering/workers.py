"""Handing tasks to this process, to local workers, or to a Dask cluster."""

import contextlib
import gc
import itertools
import logging
import os
import pickle
import queue
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from jaxlm.errors import (
    FileError,
    JaxlmError,
    UsageError,
    first_line,
    in_command,
    log,
    need_extra,
    warn_once,
)
from jaxlm.filtering.shards import Shard, Work
from jaxlm.text.records.remote import retrying

Task = Callable[[Work, Shard], Any]
CONNECT_SECONDS = 10
POLL_SECONDS = 2.0
NO_WORKERS_SECONDS = 300  # A cluster may start its workers only once it has tasks.
# A worker's one copy of the work, by its job's key.
_works: dict[str, Work] = {}
_turn = threading.Lock()


class Outcome(NamedTuple):
    value: Any = None
    error: JaxlmError | OSError | None = None
    warnings: tuple[str, ...] = ()  # From another process, whose log the user may not see.


def _attempt(task: Task, work: Work, shard: Shard) -> Outcome:
    try:
        return Outcome(retrying(lambda: task(work, shard)))
    except (JaxlmError, OSError) as error:
        return Outcome(error=error.with_traceback(None))


class Workers:
    """This process alone."""

    count = 1

    def __init__(self, work: Work) -> None:
        self.work = work

    def outcomes(self, task: Task, shards: Iterable[Shard]) -> Iterator[tuple[Shard, Outcome]]:
        """In the order that they finish."""
        return ((shard, _attempt(task, self.work, shard)) for shard in shards)


class _Processes(Workers):
    """Local workers. Each has a task in hand and one waiting, so that none is ever idle."""

    def __init__(self, pool: Any, key: str, count: int) -> None:
        self._pool = pool
        self._key = key
        self.count = count

    def outcomes(self, task: Task, shards: Iterable[Shard]) -> Iterator[tuple[Shard, Outcome]]:
        waiting = iter(shards)
        running: dict[Any, Shard] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while True:
            self._watch()
            for shard in itertools.islice(waiting, max(2 * self.count - len(running), 0)):
                future = self._submit(pickle.dumps((task, shard, in_command.get())))
                running[future] = shard
                future.add_done_callback(finished.put)
            if not running:
                return
            try:
                future = finished.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            shard = running.pop(future)
            yield shard, self._outcome(future, shard)

    def _submit(self, order: bytes) -> Any:
        return self._pool.submit(_perform, self._key, order)

    def _outcome(self, future: Any, shard: Shard) -> Outcome:
        return future.result()

    def _watch(self) -> None:
        """A local pool keeps its size, and reports a lost worker itself."""


class _Cluster(_Processes):
    """The scheduler keeps the model, so a worker that comes or restarts later gets it too."""

    def __init__(self, client: Any, key: str, pickled: bytes, name: str) -> None:
        super().__init__(client, key, 1)
        self._name = name
        self._work = client.submit(bytes, pickled, key=f"jaxlm-{key}")
        self._has_workers = False
        self._last_staffed = time.monotonic()

    def outcomes(self, task: Task, shards: Iterable[Shard]) -> Iterator[tuple[Shard, Outcome]]:
        try:
            yield from super().outcomes(task, shards)
        except Exception as error:
            if self._pool.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise JaxlmError(
                f"the Dask scheduler at {self._name} has gone away; "
                "start it, and run the same command again to go on"
            ) from None

    def _submit(self, order: bytes) -> Any:
        return self._pool.submit(_perform_on_dask, self._key, self._work, order, pure=False)

    def _outcome(self, future: Any, shard: Shard) -> Outcome:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker:
            problem = "was being read when several workers died; check their logs and memory"
            return Outcome(error=FileError(shard.file, problem))

    def _watch(self) -> None:
        """Follow the number of workers."""
        now = time.monotonic()
        if self._has_workers and now - self._last_staffed < POLL_SECONDS:
            return
        count = len(self._pool.nthreads())
        self._has_workers = count > 0
        self.count = max(count, 1)
        problem = f"the Dask scheduler at {self._name} has no workers"
        advice = f"start some with `dask worker {self._name}`"
        if count:
            self._last_staffed = now
        elif now - self._last_staffed > NO_WORKERS_SECONDS:
            raise JaxlmError(f"{problem}; {advice}, and run the same command again")
        else:
            warn_once(f"Warning: {problem}; {advice}. Waiting {NO_WORKERS_SECONDS} seconds.")


def _thread_limits(count: int) -> dict[str, str]:
    """For our kernels and onnxruntime, for XLA, and for NumPy."""
    return dict.fromkeys(("LOKY_MAX_CPU_COUNT", "PJRT_NPROC", "OMP_NUM_THREADS"), str(count))


def _start_locally(key: str, pickled: bytes, parent: int) -> None:
    """A worker ends with its parent, even if that is killed."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    _works[key] = pickle.loads(pickled)
    gc.freeze()  # loky collects every second, and would search all that was imported.


def _perform(key: str, order: bytes) -> Outcome:
    task, shard, is_command = pickle.loads(order)
    in_command.set(is_command)
    messages = []

    def hold_back(record: logging.LogRecord) -> bool:
        messages.append(record.msg)
        return False

    log.addFilter(hold_back)
    try:
        outcome = _attempt(task, _works[key], shard)
    finally:
        log.removeFilter(hold_back)
    return outcome._replace(warnings=tuple(messages))


def _perform_on_dask(key: str, pickled: bytes, order: bytes) -> Outcome:
    """A worker's tasks take turns, each with all its threads."""
    from distributed import get_worker

    with _turn:
        if key not in _works:
            os.environ.update(_thread_limits(get_worker().state.nthreads))
            # Or JAX would claim three quarters of a GPU that other workers share.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            warn_once.cache_clear()
            _works.clear()
            _works[key] = pickle.loads(pickled)
        return _perform(key, order)


def started(
    work: Work, count: int | None, scheduler: str | None
) -> contextlib.AbstractContextManager[Workers]:
    if scheduler:
        return _on_dask(secrets.token_hex(), pickle.dumps(work), scheduler)
    if count:
        return _local(secrets.token_hex(), pickle.dumps(work), count)
    return contextlib.nullcontext(Workers(work))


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
        yield _Processes(pool, key, count)
    except loky.BrokenProcessPool:
        raise JaxlmError(
            "a worker was killed, perhaps for lack of memory; "
            "run the same command again to go on, with fewer --workers"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def _on_dask(key: str, pickled: bytes, scheduler: str) -> Iterator[Workers]:
    need_extra("dask", "--scheduler", "distributed")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"no Dask scheduler answers at {scheduler} ({first_line(error)}); "
            "start one with `dask scheduler`, and give its address"
        ) from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield _Cluster(client, key, pickled, scheduler)
