"""A run folder from weights alone."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.files import draft_folder, write_json
from jaxlm.inference.origin import write_files
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Metrics, Tree
from jaxlm.store.run_folder import RunFolder
from jaxlm.store.weights import flattened, in_float32


def check_is_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists already; name a new folder")


def write_run(
    place: Path,
    begin: Callable[[RunFolder], None],
    weights: Tree,
    validation: Metrics | None = None,
    figures: Metrics | None = None,
) -> dict[str, Any]:
    """`begin` writes the config and the task's files. The folder is whole or absent."""
    place.parent.mkdir(parents=True, exist_ok=True)
    params = sum(array.size for array in flattened(weights).values())
    with draft_folder(place, check_is_free) as draft:
        begin(RunFolder(draft))
        progress = Checkpoints(draft).save_untrained(weights, validation or {})
        result = progress.result(params, figures or {})
        write_json(RunFolder(draft).result, result)
    return result


def check_shapes(weights: Tree, loaded: Mapping[str, Any]) -> None:
    """`loaded` has the arrays that the model came with, by their paths."""
    found = {path: np.shape(array) for path, array in flattened(weights).items()}
    wanted = {path: np.shape(array) for path, array in loaded.items()}
    for path in sorted(found.keys() | wanted.keys()):
        if found.get(path) != wanted.get(path):
            name = "".join(f"[{key!r}]" for key in path.split("/"))
            raise UsageError(
                f"params{name} has the shape {found.get(path)}, and the model needs "
                f"{wanted.get(path)}; give one device's copy, laid out as it was loaded"
            )


def save_run(
    place: Path,
    files: Mapping[str, bytes],
    weights: Tree,
    validation: Metrics,
    result: Metrics | None,
) -> None:
    """`files` are those of the run that was loaded."""

    def begin(run: RunFolder) -> None:
        write_files(run.path, files)
        run.mark_as_weights_alone()

    write_run(place, begin, in_float32(weights), validation, result)
