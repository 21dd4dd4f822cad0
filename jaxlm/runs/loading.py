"""`jaxlm.load`."""

import html
from pathlib import Path
from typing import Any

from jaxlm.errors import UsageError
from jaxlm.onnx.portable import HUB, from_hub, is_portable
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.common.portable import open_portable
from jaxlm.tasks.table import BUILT_IN, system_type


def load(run: str | Path, *, trust_code: bool = False) -> Any:
    """Open a trained model.

    Args:
        run: A run folder, whose best checkpoint is taken, or a portable export. `hf://OWNER/NAME`
            is an export on the Hugging Face Hub.
        trust_code: Run the Python code that a run of your own model or task names.

    Returns:
        An object with a method for each command that the model has, such as `score`.

    Raises:
        UsageError: The folder is missing, damaged or too new, or names code that is not trusted.
    """
    if str(run).startswith(HUB):
        return open_portable(from_hub(str(run)))
    if is_portable(run):
        return open_portable(Path(run).expanduser())
    from jaxlm.tasks.common.system import open_run

    return open_run(run, system_type, trust_code)


def illustrate(run: RunFolder) -> str:
    """A built-in task's own part of the report."""
    stored = run.read_config()
    if (
        stored["task"] not in BUILT_IN
        or not run.used
        or not system_type(stored["task"]).illustrated
    ):
        return ""
    try:
        return load(run.path)._illustration()
    except UsageError as error:  # Its curves are still worth a look.
        return f"<p>{html.escape(str(error))}</p>"
