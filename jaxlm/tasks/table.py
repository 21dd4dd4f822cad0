"""What `config.task` can name. A task is imported only when it is asked for."""

import pkgutil
from typing import Any

from jaxlm.errors import UsageError, suggestion

BUILT_IN = {
    "awd": "jaxlm.tasks.lm.system:StreamSystem",
    "sentence_lm": "jaxlm.tasks.lm.system:SentenceSystem",
    "classifier": "jaxlm.tasks.classifier.system:ClassifierSystem",
    "cbow": "jaxlm.tasks.cbow.system:CbowSystem",
    "seq2seq": "jaxlm.tasks.seq2seq.system:Seq2SeqSystem",
}


def system_type(task: Any) -> Any:
    """The `System` subclass for a built-in task's name, or the user's own."""
    return task if callable(task) else pkgutil.resolve_name(BUILT_IN[_known(task)])


def built_in_base(task: Any) -> str | None:
    """The built-in task whose kind of model a run has. It is None if the run loads its own way."""
    if not callable(task):
        return _known(task)
    from jaxlm.tasks.common.system import System

    if not isinstance(task, type) or not issubclass(task, System) or task.load is not System.load:
        return None
    return next((name for name in BUILT_IN if issubclass(task, system_type(name))), None)


def _known(task: Any) -> str:
    if task not in BUILT_IN:
        raise UsageError(f"task is {task}, which is unknown; {suggestion(str(task), BUILT_IN)}")
    return task
