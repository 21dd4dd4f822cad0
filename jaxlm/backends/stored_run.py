"""A run folder's best weights, with the backends that run them. The folder is never changed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.backends.choosing import ONNX, Backends, has_accelerator
from jaxlm.config.storing import from_stored
from jaxlm.errors import log
from jaxlm.forks import refuse_if_forked
from jaxlm.inference.origin import Origin
from jaxlm.inference.own_text import OwnText
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Metrics, Tree
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.corpus.vocabulary import Vocabulary


def read_run(
    folder: RunFolder, trust_code: bool = False, own_code: Mapping[str, Any] | None = None
) -> tuple[ConfigDict, Tree, Metrics]:
    """Its config, its best weights, and any validation figures of those.

    `own_code` stands in for any that the run names, by key.
    """
    folder.check_files()
    config = from_stored(folder.read_config(), folder.path, trust_code, own_code)
    weights, validation = Checkpoints(folder.path).best()
    if validation is None:
        log.warning(f"Warning: {folder.path} has no validated checkpoint yet; using its latest.")
    return config, weights, validation.metrics if validation else {}


def read_files(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names}


class StoredRun(Origin):
    def __init__(
        self, folder: RunFolder, config: ConfigDict, weights: Tree, validation: Metrics
    ) -> None:
        self.config = config
        self.folder = folder.path
        self.checksums = folder.checksums
        self.files = read_files(folder.path, [folder.config.name, *self.checksums])
        self.facts = validation
        self.weights = weights
        self._is_on_device = False
        self._backends = Backends(config, config.task)
        self._own_text = OwnText(config, folder.path)
        if config.task in ONNX and weights:
            has_accelerator()  # If JAX must be asked, it is imported now and not in a first answer.

    @property
    def own_text(self) -> OwnText:
        return self._own_text

    def backend(self, vocabulary: Vocabulary) -> Any:
        return self._backends.chosen(vocabulary, self.weights)

    def jax_backend(self, vocabulary: Vocabulary) -> Any:
        return self._backends.jax(vocabulary, self.weights)

    def params(self) -> Tree:
        if not self._is_on_device:
            refuse_if_forked()
            from jaxlm.backends.jax.base import on_device

            self.weights = on_device(self.weights)
            self._is_on_device = True
        return self.weights

    def assign(self, weights: Tree) -> None:
        self.weights = weights
        self._is_on_device = False
