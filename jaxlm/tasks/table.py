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
PORTABLE = {
    "awd": "jaxlm.tasks.lm.portable:PortableLanguageModel",
    "sentence_lm": "jaxlm.tasks.lm.portable:PortableLanguageModel",
    "classifier": "jaxlm.tasks.classifier.portable:PortableClassifier",
    "seq2seq": "jaxlm.tasks.seq2seq.portable:PortableTranslator",
}


def system_type(task: Any) -> Any:
    """The `System` subclass for a built-in task's name, or the user's own."""
    if not callable(task) and task not in BUILT_IN:
        raise UsageError(f"task is {task}, which is unknown; {suggestion(str(task), BUILT_IN)}")
    return task if callable(task) else pkgutil.resolve_name(BUILT_IN[task])
