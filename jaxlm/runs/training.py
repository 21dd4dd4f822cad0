"""`jaxlm.train`."""

import contextlib
import signal
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxlm.config import get_config
from jaxlm.config.storing import copy_code
from jaxlm.errors import UsageError, log
from jaxlm.runs.setup import Setup, default_workdir
from jaxlm.signals import stopping_on
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.devices import describe_devices, wait_for_hosts
from jaxlm.training.logs import logging_to
from jaxlm.training.loop import Watcher
from jaxlm.training.trainer import Trainer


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

    Raises:
        UsageError: A setting or the data is at fault, or the folder holds another run.
        JaxlmError: Training diverged, or could not be saved.
    """
    config = get_config(config) if isinstance(config, str) else config
    folder = RunFolder(default_workdir(config) if workdir is None else workdir)
    try:
        with stopping_on(signal.SIGINT):
            return _train(config, folder, on_validation)
    except OSError as error:
        error.filename = error.filename or str(folder.path)  # A failed write names no file.
        raise


def _train(config: ConfigDict, folder: RunFolder, on_validation: Watcher | None) -> dict[str, Any]:
    setup = Setup(config, folder)
    with setup.tracing(), contextlib.ExitStack() as stack:
        first_host = jax.process_index() == 0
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
        stack.enter_context(logging_to(folder.path / "train.log", quiet=not first_host))
        for line in (
            describe_devices(),
            str(setup.kernels),
            f"Run folder: {folder.path}",
            *plan.notes,
        ):
            log.info(line)
        return Trainer(plan, setup.settings, folder).run(on_validation)
