"""`jaxlm.load`: it hands a kind of model its origin, which is a run folder or an export."""

import contextlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.choosing import ONNX, onnx_backend
from jaxlm.backends.stored_run import StoredRun, read_files, read_run
from jaxlm.config.storing import from_stored, names_code
from jaxlm.errors import FileError, UsageError, in_command
from jaxlm.forks import refuse_if_forked
from jaxlm.inference.origin import Origin, unpacked
from jaxlm.store import migrate
from jaxlm.store.export_folder import (
    HUB,
    MANIFEST,
    SETTINGS,
    from_hub,
    is_portable,
    needed_files,
    read_settings,
)
from jaxlm.store.progress import Metrics, Tree
from jaxlm.store.run_folder import RunFolder
from jaxlm.store.weights import flattened, mapped
from jaxlm.tasks.table import built_in_base
from jaxlm.text.corpus.vocabulary import Vocabulary

# A kind of model is imported only when it is asked for.
_MODELS = {
    "awd": "jaxlm.inference.lm.model:LanguageModel",
    "sentence_lm": "jaxlm.inference.lm.model:LanguageModel",
    "classifier": "jaxlm.inference.classifier.model:Classifier",
    "seq2seq": "jaxlm.inference.translator.model:Translator",
    "cbow": "jaxlm.inference.vectors.model:WordVectors",
}
_EVALUATIONS = {
    "awd": "jaxlm.runs.evaluating.language_model:evaluate",
    "sentence_lm": "jaxlm.runs.evaluating.language_model:evaluate",
    "cbow": "jaxlm.runs.evaluating.word_vectors:evaluate",
}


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
        return _open_export(from_hub(str(run)))
    if is_portable(run):
        return _open_export(Path(run).expanduser())
    folder = RunFolder(run)
    return _open_run(folder, *read_run(folder, trust_code))


def _open_run(folder: RunFolder, config: ConfigDict, weights: Tree, validation: Metrics) -> Any:
    task = built_in_base(config.task)
    if task is None:
        refuse_if_forked()
        return config.task(config).load(folder.path, weights, validation)
    config = ConfigDict(config.to_dict() | {"task": task})
    return pkgutil.resolve_name(_MODELS[task])(Run(folder, config, weights, validation))


def _open_export(folder: Path) -> Any:
    origin = Export(folder)
    model = pkgutil.resolve_name(_MODELS[origin.config.task])(origin)
    if origin.config.train.epochs:  # So that a graph which cannot run is refused now.
        origin.backend(model._processor.vocabulary)
    return model


def _unpickled_run(files: Mapping[str, bytes], weights: Tree, validation: Metrics) -> Any:
    """Any code of the user's own was trusted when the model was first loaded."""
    with unpacked(files) as path:
        folder = RunFolder(path)
        config = from_stored(folder.read_config(), path, trust_code=True)
        return _open_run(folder, config, weights, validation)


def _unpickled_export(files: Mapping[str, bytes]) -> Any:
    with unpacked(files) as folder:
        return _open_export(folder)


class Export(Origin):
    """No code is ever taken from its folder."""

    def __init__(self, folder: Path) -> None:
        settings = read_settings(folder)
        if names_code(settings["config"]):
            raise FileError(
                folder / SETTINGS, "names Python code, which no export does; export it again"
            )
        task = settings["config"]["task"]
        if task not in ONNX:
            raise FileError(
                folder, f"holds a model of the task {task}, from a newer jaxlm; upgrade to use it"
            )
        self.config = from_stored(migrate.config(settings["config"]), folder, False)
        self.folder = folder
        self.checksums = needed_files(folder)
        self.files = read_files(folder, [MANIFEST, *self.checksums])
        self.facts = settings
        self._backend = None

    def backend(self, vocabulary: Vocabulary) -> Any:
        if self._backend is None:
            read = self.files.__getitem__
            self._backend = onnx_backend(
                self.config.task, self.config, vocabulary, self.folder, read
            )
        return self._backend

    def open_other(self, folder: str | Path) -> Any:
        return load(folder)

    def pickled(self) -> tuple[Any, ...]:
        return _unpickled_export, (self.files,)


class Run(StoredRun):
    """It adds what needs the trainer or writes files, and imports that only when it is used."""

    def __init__(
        self, folder: RunFolder, config: ConfigDict, weights: Tree, validation: Metrics
    ) -> None:
        super().__init__(folder, config, weights, validation)
        self._loaded = flattened(weights)
        self._result: Metrics = {}
        with contextlib.suppress(UsageError):  # Only a model card needs it.
            self._result = folder.read_result() or {}

    def evaluate(self, model: Any, *given: Any) -> Any:
        refuse_if_forked()
        from jaxlm.runs.compilation import compilation_cache

        evaluate = pkgutil.resolve_name(_EVALUATIONS[self.config.task])
        with compilation_cache() if in_command.get() else contextlib.nullcontext():
            return evaluate(model, *given)

    def export(self, model: Any, out: str | Path, format: str | None, int8: bool) -> list[Path]:
        if int8 and format != "portable":
            raise UsageError("--int8 is only for a portable export; add --format=portable")
        if format != "portable":
            refuse_if_forked()
            from jaxlm.runs.exporting.other_tools import export

            return export(model, out, format)
        from jaxlm.runs.exporting.portable import export_portable

        now = flattened(self.weights)
        pairs = ((now.get(name, ()), then) for name, then in self._loaded.items())
        # Other weights would not have the run's figures.
        result = self._result if all(np.array_equal(*pair) for pair in pairs) else {}
        return export_portable(model, Path(out).expanduser(), int8, result, _open_export)

    def save(self, folder: str | Path, validation: Metrics, result: Metrics | None = None) -> None:
        refuse_if_forked()
        from jaxlm.runs.saving import check_shapes, save_run

        check_shapes(self.weights, self._loaded)
        save_run(Path(folder).expanduser(), self.files, self.weights, validation, result)

    def open_other(self, folder: str | Path) -> Any:
        return load(folder)

    def pickled(self) -> tuple[Any, ...]:
        return _unpickled_run, (self.files, mapped(np.asarray, self.weights), self.facts)
