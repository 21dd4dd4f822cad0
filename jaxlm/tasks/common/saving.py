"""A run folder from weights alone."""

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.core import unfreeze

from jaxlm.errors import UsageError
from jaxlm.files import draft_folder, write_json
from jaxlm.store.checkpoints import Checkpoints, checkpoint_name
from jaxlm.store.progress import Progress, State, Validation
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.common.pickling import Picklable, write_files
from jaxlm.training.task import Metrics, Tree
from jaxlm.training.trainer import count_params


def check_is_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists already; name a new folder")


def write_run(
    place: Path,
    begin: Callable[[RunFolder], None],
    weights: Tree,
    validation: Metrics | None = None,
    result: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """`begin` writes the config and the task's files. The folder is whole or absent."""
    place.parent.mkdir(parents=True, exist_ok=True)
    untrained = {"params": count_params(weights), "steps": 0, "train_seconds": 0.0}
    result = {"valid": None, "test": None} | (result or {}) | untrained
    with draft_folder(place, check_is_free) as draft:
        begin(RunFolder(draft))
        name = checkpoint_name(0, validated=True)
        progress = Progress(validations=[Validation("train", name, 0, validation or {})])
        checkpoints = Checkpoints(draft)
        checkpoints.save(name, State(weights, (), None), (), progress)
        checkpoints.wait()
        write_json(RunFolder(draft).result, result)
    return result


def shapes_of(weights: Tree) -> dict[str, tuple[int, ...]]:
    leaves = jax.tree.leaves_with_path(unfreeze(weights))
    return {jax.tree_util.keystr(path): np.shape(leaf) for path, leaf in leaves}


class Saving(Picklable):
    """For a loaded run."""

    params: Tree
    _shapes: dict[str, tuple[int, ...]]  # Of the weights that were loaded.
    _loaded: list[Any]  # Weak references to their arrays.
    _result: dict[str, Any]

    def _remember_weights(self, result: dict[str, Any]) -> None:
        self._shapes = shapes_of(self.params)
        self._loaded = list(map(weakref.ref, jax.tree.leaves(self.params)))
        self._result = result

    def _figures_that_hold(self) -> dict[str, Any]:
        """The run's `result.json`, or nothing if any weights have been replaced."""
        pairs = zip(jax.tree.leaves(self.params), self._loaded, strict=False)
        return self._result if all(now is then() for now, then in pairs) else {}

    def _lasting_metrics(self) -> Metrics:
        """What loading needs of the validation, whose figures other weights would not have."""
        return {}

    def save(self, folder: str | Path) -> None:
        """Write a new run folder with the present `params`. Every command opens it.

        Args:
            folder: It must be new or empty. To train on, name it as `train.init_from`.

        Raises:
            UsageError: The folder holds something, or `params` do not have the model's shapes.
        """
        self._save(folder, self._lasting_metrics(), None)

    def _save(self, folder: str | Path, validation: Metrics, result: dict[str, Any] | None) -> None:
        found = shapes_of(self.params)
        for name in sorted(found.keys() | self._shapes.keys()):
            if found.get(name) != self._shapes.get(name):
                raise UsageError(
                    f"params{name} has the shape {found.get(name)}, and the model needs "
                    f"{self._shapes.get(name)}; give one device's copy, laid out as it was loaded"
                )
        files = self._files()

        def begin(run: RunFolder) -> None:
            write_files(run.path, files)
            run.mark_as_weights_alone()

        weights = jax.tree.map(lambda x: np.asarray(x, np.float32), unfreeze(self.params))
        write_run(Path(folder).expanduser(), begin, weights, validation, result)
