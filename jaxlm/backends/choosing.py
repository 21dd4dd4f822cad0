"""Which backend runs a model's weights. A backend's code is imported only when it is chosen."""

import functools
import importlib.util
import operator
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.backends.onnx.session import Session
from jaxlm.forks import refuse_if_forked, was_forked_from_jax
from jaxlm.store.progress import Tree
from jaxlm.store.weights import flattened, in_float32
from jaxlm.text.corpus.vocabulary import Vocabulary

ONNX = {
    "awd": "jaxlm.backends.onnx.language_model:OnnxPredictor",
    "sentence_lm": "jaxlm.backends.onnx.language_model:OnnxPredictor",
    "classifier": "jaxlm.backends.onnx.classifier:OnnxClassifier",
    "seq2seq": "jaxlm.backends.onnx.translator:OnnxTranslator",
}
_JAX = {
    "awd": "jaxlm.backends.jax.language_model:JaxPredictor",
    "sentence_lm": "jaxlm.backends.jax.language_model:JaxPredictor",
    "classifier": "jaxlm.backends.jax.classifier:JaxClassifier",
    "seq2seq": "jaxlm.backends.jax.translator:JaxTranslator",
    "cbow": "jaxlm.backends.jax.word_vectors:JaxWordVectors",
}
_MOST_WEIGHTS = 500_000_000  # A graph is one protobuf message, which must be under 2 GiB.


@functools.cache
def has_accelerator() -> bool:
    """JAX is asked only if it has a plug-in for one."""
    has_plug_in = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if not has_plug_in or os.environ.get("JAX_PLATFORMS") == "cpu" or was_forked_from_jax():
        return False
    import jax

    return jax.default_backend() != "cpu"


def needs_jax(config: ConfigDict, weights: Tree) -> bool:
    is_own = any(key in config.model and callable(config.model[key]) for key in ("module", "cell"))
    if is_own or (has_accelerator() and not was_forked_from_jax()):
        return True
    return sum(array.size for array in flattened(weights).values()) > _MOST_WEIGHTS


def onnx_backend(
    task: str,
    config: ConfigDict,
    vocabulary: Vocabulary,
    folder: Path,
    read: Callable[[str], bytes],
) -> Any:
    """`read` gives the graph that has a name. `folder` is for messages."""

    def open_graph(name: str) -> Session:
        return Session(folder / name, functools.partial(read, name))

    return pkgutil.resolve_name(ONNX[task])(config, vocabulary, open_graph)


class Backends:
    """Those of one model. Each is kept for as long as it is asked for with the same arrays."""

    def __init__(self, config: ConfigDict, task: str) -> None:
        self._config = config
        self._task = task
        self._kept: dict[str, tuple[list[Any], Any]] = {}

    def chosen(self, vocabulary: Vocabulary, weights: Tree) -> Any:
        """onnxruntime's on a CPU, and JAX's on an accelerator or for a model of the user's own."""
        if needs_jax(self._config, weights):
            return self.jax(vocabulary, weights)
        if not self._is_current("onnx", weights):
            build = pkgutil.resolve_name(ONNX[self._task]).build
            params = in_float32(weights)
            read = functools.partial(build, config=self._config, params=params, int8=False)
            backend = onnx_backend(self._task, self._config, vocabulary, Path(), read)
            self._kept["onnx"] = _arrays(weights), backend
        return self._kept["onnx"][1]

    def jax(self, vocabulary: Vocabulary, weights: Tree) -> Any:
        refuse_if_forked()
        if "jax" not in self._kept:
            backend = pkgutil.resolve_name(_JAX[self._task])(self._config, vocabulary, weights)
            self._kept["jax"] = _arrays(weights), backend
        elif not self._is_current("jax", weights):
            self._kept["jax"] = _arrays(weights), self._kept["jax"][1].using(weights)
        return self._kept["jax"][1]

    def _is_current(self, runtime: str, weights: Tree) -> bool:
        before = self._kept[runtime][0] if runtime in self._kept else []
        now = _arrays(weights)
        return len(now) == len(before) and all(map(operator.is_, now, before))


def _arrays(weights: Tree) -> list[Any]:
    return list(flattened(weights).values())
