"""Small recurrent text models in JAX and Flax.

JAX itself is imported only when something needs it.
"""

import importlib
import signal
from typing import TYPE_CHECKING, Any

from jaxlm.config import get_config
from jaxlm.errors import JaxlmError, UsageError
from jaxlm.signals import stopping_on

if TYPE_CHECKING:
    from jaxlm.filtering.job import filter_corpus
    from jaxlm.runs.estimator import TextClassifier
    from jaxlm.runs.importing import import_run
    from jaxlm.runs.loading import load
    from jaxlm.runs.training import train

__all__ = [
    "JaxlmError",
    "TextClassifier",
    "UsageError",
    "filter_corpus",
    "get_config",
    "import_run",
    "load",
    "train",
]
_LAZY = {
    "TextClassifier": "jaxlm.runs.estimator",
    "filter_corpus": "jaxlm.filtering.job",
    "import_run": "jaxlm.runs.importing",
    "load": "jaxlm.runs.loading",
    "train": "jaxlm.runs.training",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        with stopping_on(signal.SIGINT):
            return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'jaxlm' has no attribute {name!r}")
