"""`jaxlm.train` and `jaxlm.load`."""

import contextlib
import html
import logging
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxlm.config import get_config
from jaxlm.config.storing import copy_code, from_stored, to_stored
from jaxlm.errors import UsageError
from jaxlm.tasks.setup import default_workdir, make_plan, running
from jaxlm.tasks.system import BUILT_IN, built_in, make_system
from jaxlm.training.checkpoints import Checkpoints
from jaxlm.training.compilation import use_compilation_cache
from jaxlm.training.devices import describe_devices, wait_for_hosts
from jaxlm.training.run_folder import RunFolder
from jaxlm.training.trainer import Trainer
from jaxlm.training.writers import logging_to

log = logging.getLogger("jaxlm")


def train(config: ConfigDict | str, workdir: str | Path | None = None) -> dict[str, Any]:
    """Train in the run folder `workdir`, or resume there, and return the content of its result.json.

    `config` is a config, or a name that `get_config` takes. By default the folder is under `runs/`.
    """
    with running(get_config(config) if isinstance(config, str) else config) as config, contextlib.ExitStack() as stack:
        folder = RunFolder(default_workdir(config) if workdir is None else workdir)
        first_host = jax.process_index() == 0
        # A new folder is made only once the data has been read, so that a mistake leaves nothing behind.
        if locked := first_host and folder.path.exists():
            stack.enter_context(folder.lock())
        plan = make_plan(config, folder)
        stored = to_stored(config)
        wait_for_hosts("checked the run folder")
        if first_host and not locked:
            stack.enter_context(folder.lock())
            if folder.used:
                raise UsageError(f"another process has just trained in {folder.path}; run the command again")
        if first_host:
            folder.write_config(stored, plan.fingerprint)
            if not folder.used:
                plan.save(folder.path)
                copy_code(config, folder.path)
        stack.enter_context(logging_to(folder.path / "train.log", quiet=not first_host))
        for line in (describe_devices(), f"Run folder: {folder.path}", *plan.notes):
            log.info(line)
        return Trainer(plan, config, folder).run()


def load(run: str | Path, *, trust_code: bool = False) -> Any:
    """The best checkpoint of a run folder, as an object whose methods are the commands' verbs.

    A run of your own model or task names Python code. That is run only with `trust_code=True`.
    """
    folder = RunFolder(run)
    system = make_system(from_stored(folder.read_config(), folder.path, trust_code))
    use_compilation_cache()
    weights, validation = Checkpoints(folder.path).best()
    if validation is None:
        log.warning(f"Warning: {folder.path} has no validated checkpoint yet; using its latest.")
    return system.load(folder.path, weights, validation.metrics if validation else {})


def illustrate(run: RunFolder) -> str:
    """A built-in task's own part of the report."""
    stored = run.read_config()
    if stored["task"] not in BUILT_IN or not run.used or not built_in(stored["task"]).illustrated:
        return ""
    try:
        return load(run.path)._illustration()
    except UsageError as error:  # Its curves are still worth a look.
        return f"<p>{html.escape(str(error))}</p>"
