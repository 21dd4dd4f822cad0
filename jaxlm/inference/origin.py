"""Where a model came from. It gives the model its backend, and whatever needs the run folder."""

import abc
import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.errors import UsageError
from jaxlm.inference.own_text import OwnText
from jaxlm.store.progress import Metrics, Tree
from jaxlm.text.corpus.vocabulary import Vocabulary


class Origin(abc.ABC):
    """A run folder or an export. What only a run can do is refused here, and a run overrides it.

    Attributes:
        config: The settings that the model was trained with.
        folder: A model reads it only while it is being made. After that it may be gone.
        files: The content of each file that the model is made from, apart from checkpoints.
        checksums: Those of the files, apart from the one that lists them.
        facts: A run's best validation figures, or an export's settings.
        weights: A run's present weights. An export has its own inside its graphs.
    """

    config: ConfigDict
    folder: Path
    files: Mapping[str, bytes]
    checksums: Mapping[str, str | None]
    facts: Metrics
    weights: Tree = None

    @property
    def is_export(self) -> bool:
        return self.weights is None

    def cannot(self, what: str) -> UsageError:
        return UsageError(f"{self.folder} is an export, which cannot {what}; use its run folder")

    @abc.abstractmethod
    def backend(self, vocabulary: Vocabulary) -> Any:
        """The array functions of this kind of model, with its present weights."""

    def jax_backend(self, vocabulary: Vocabulary) -> Any:
        """Likewise, but always JAX's. It has the Flax `module`."""
        raise self.cannot("run in JAX")

    def params(self) -> Tree:
        """The weights as JAX's arrays."""
        raise self.cannot("give its weights")

    def assign(self, weights: Tree) -> None:
        raise self.cannot("take other weights")

    @property
    def own_text(self) -> OwnText:
        raise UsageError("an export has no texts of its own; name a file")

    def evaluate(self, model: Any, *given: Any) -> Any:
        """The part of a model's `eval` that needs the trainer."""
        raise self.cannot("use the neural cache or dynamic evaluation")

    def export(self, model: Any, out: str | Path, format: str | None, int8: bool) -> list[Path]:
        raise self.cannot("export")

    def save(self, folder: str | Path, validation: Metrics, result: Metrics | None = None) -> None:
        raise self.cannot("save")

    def open_other(self, folder: str | Path) -> Any:
        """A second model for a method, as `jaxlm.load` opens it."""
        raise NotImplementedError

    def pickled(self) -> tuple[Any, ...]:
        """A function, and the arguments with which it makes the model again."""
        raise NotImplementedError


@contextlib.contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A temporary folder with these files."""
    with tempfile.TemporaryDirectory(prefix="jaxlm-") as folder:
        write_files(Path(folder), files)
        yield Path(folder)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
