"""`jaxlm.train`."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config import get_config
from jaxlm.config.storing import copy_code
from jaxlm.errors import UsageError, log
from jaxlm.files import write_json
from jaxlm.runs.setup import Setup, default_workdir
from jaxlm.signals import stopping_on
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.logs import logging_to
from jaxlm.training.task import Plan, Watcher, public


def train(
    config: ConfigDict | str,
    workdir: str | Path | None = None,
    *,
    on_validation: Watcher | None = None,
) -> dict[str, Any]:
    """Train a model, or resume training it.

    Args:
        config: A config, or a name that `get_config` takes.
        workdir: The run folder. By default it is under `runs/`, and named after what you set.
        on_validation: Gets each validation's record, as `metrics.jsonl` has it. If it returns True,
            training ends with the best checkpoint so far.

    Returns:
        The content of `result.json`: `params`, `steps`, `train_seconds`, `valid` and any `test`.
        A classifier's also has the `estimate` of its accuracy on new texts.

    Raises:
        UsageError: A setting or the data is at fault, or the folder holds another run.
        JaxlmError: Training diverged, or could not be saved.
    """
    config = get_config(config) if isinstance(config, str) else config
    folder = RunFolder(default_workdir(config) if workdir is None else workdir)
    try:
        with stopping_on(signal.SIGINT):
            started = time.monotonic()
            setup = Setup(config, folder)
            if setup.config.train.epochs:
                return _train(setup, folder, on_validation)
            return _fit(setup, folder, started)
    except OSError as error:
        error.filename = error.filename or str(folder.path)  # A failed write names no file.
        raise


def _train(setup: Setup, folder: RunFolder, on_validation: Watcher | None) -> dict[str, Any]:
    import jax

    from jaxlm.training.devices import describe_devices, wait_for_hosts
    from jaxlm.training.trainer import Trainer

    first_host = jax.process_index() == 0
    with setup.tracing(), _begun(setup, folder, first_host, wait_for_hosts) as plan:
        place = f"Run folder: {folder.path}"
        for line in describe_devices(), str(setup.kernels), place, *plan.notes:
            log.info(line)
        return Trainer(plan, setup.settings, folder).run(on_validation)


def _fit(setup: Setup, folder: RunFolder, started: float) -> dict[str, Any]:
    """A plan with no stages has fitted its model already. Its one checkpoint has no weights."""
    with _begun(setup, folder) as plan:
        for line in f"Run folder: {folder.path}", *plan.notes:
            log.info(line)
        checkpoints = Checkpoints(folder.path)
        checkpoints.recover()
        if setup.resumed:
            log.info("This run has finished training.")
        else:
            checkpoints.save_untrained({}, plan.validate(), time.monotonic() - started)
        progress = checkpoints.newest_progress()
        result = progress.result(0, {"valid": public(progress.validations[0].metrics)})
        result |= plan.conclude(progress.validations)
        write_json(folder.result, result)
        return result


@contextlib.contextmanager
def _begun(
    setup: Setup,
    folder: RunFolder,
    first_host: bool = True,
    wait_for_hosts: Callable[[str], None] = lambda reason: None,
) -> Iterator[Plan]:
    """Inside, the folder is locked, has the run's files, and takes the log."""
    with contextlib.ExitStack() as stack:
        # A new folder is made only once the data has been read, so that a mistake leaves nothing
        # behind.
        locked = first_host and folder.path.exists()
        if locked:
            stack.enter_context(folder.lock())
        plan = setup.plan()
        wait_for_hosts("checked the run folder")
        if first_host and not locked:
            stack.enter_context(folder.lock())
        if first_host and folder.used and not setup.found_used:
            raise UsageError(
                f"another process has just trained in {folder.path}; run the command again"
            )

        def save(place: Path) -> None:
            plan.save(place)
            copy_code(setup.config, place)

        if first_host and setup.resumed:
            folder.resume(setup.config)
        elif first_host:
            folder.start(setup.config, plan.fingerprint, save)
        with logging_to(folder.path / "train.log", quiet=not first_host):
            yield plan
