"""A config as JSON. Functions and classes are stored by name, and are imported again only when the caller allows it."""

import copy
import functools
import importlib
import os
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.keys import base_config, language_model_config
from jaxlm.config.loading import FILE_MODULE_PREFIX, flatten, import_file
from jaxlm.errors import UsageError
from jaxlm.files import paired_names, write_atomically

IN_MEMORY = "<in memory>"
IMPORTED = "imported"  # The training data and its fingerprint, for a run that was not trained here.
PUBLISHED = "fastai:"  # Begins the name of a model that `train.init_from` downloads.
CODE = "code:"
_NEEDED_TO_LOAD = ("task", "model.module", "model.cell", "data.tokenizer", "data.source_tokenizer")
_STARTS = ("data.vocabulary", "train.init_from", "train.init_vectors")
_PATHS = ("data.dir", "data.train", "data.valid", "data.test", "data.unlabelled", *_STARTS)
_TOKENIZER_FILES = {".model": "sentencepiece", ".json": "huggingface"}  # The run folder keeps the file itself.
# Keys that a task gained after its first release, and what a run from before them has in their place.
_ADDED: dict[str, dict[str, Any]] = {
    "awd": {
        "model.lock_masks": True,
        "train.follow_corpus": False,
        "train.rotate_columns": False,
        "train.dropout_warmup": 0.0,
        "train.embedding_rate": 1.0,
    },
    "classifier": {"model.ngrams": False, "train.teacher": None},
}
_LENGTH = "train.epochs train.max_steps train.minutes train.finetune_epochs train.patience student.epochs"
_HOUSEKEEPING = "train.accumulation train.log_every train.checkpoint_minutes train.profile_* train.max_skips"


def to_stored(config: ConfigDict) -> dict[str, Any]:
    """The config as nested, JSON-ready dictionaries."""
    stored: dict[str, Any] = {}
    for key, value in flatten(config).items():
        *sections, name = key.split(".")
        functools.reduce(lambda at, section: at.setdefault(section, {}), sections, stored)[name] = _store(key, value)
    return stored


def _store(key: str, value: Any) -> Any:
    if value is None:
        return None
    if key in _PATHS:
        if not isinstance(value, str | os.PathLike):
            return IN_MEMORY
        if str(value).startswith(("tfds:", PUBLISHED)):
            return value
        names = paired_names(str(value)) or [os.fspath(value)]
        return ",".join(os.path.abspath(os.path.expanduser(name)) for name in names)
    if key in ("data.tokenizer", "data.source_tokenizer") and Path(str(value)).suffix in _TOKENIZER_FILES:
        return _TOKENIZER_FILES[Path(value).suffix]
    if callable(value):
        while isinstance(value, functools.partial):
            value = value.func
        name = getattr(value, "__qualname__", type(value).__qualname__)
        if key in _NEEDED_TO_LOAD and "<locals>" in name:
            raise UsageError(f"{key} is {name}; define it at the top level of its file, so that the run can be loaded")
        return f"{CODE}{'' if _source_file(value) else value.__module__}:{name}"
    return list(value) if isinstance(value, tuple) else value


def _source_file(value: Any) -> str | None:
    """The file of something that cannot be imported by name: a config file or a script."""
    module = value.__module__
    loose = module == "__main__" or module.startswith(FILE_MODULE_PREFIX)
    return getattr(sys.modules.get(module), "__file__", None) if loose else None


def own_code(config: ConfigDict) -> dict[str, Any]:
    """The keys that name code of the user's own, without which the run cannot be loaded."""
    return {key: value for key, value in flatten(config).items() if key in _NEEDED_TO_LOAD and callable(value)}


def names_code(stored: dict[str, Any]) -> bool:
    """Whether loading this config would need code to be trusted."""
    return any(str(flatten(stored).get(key)).startswith(CODE) for key in _NEEDED_TO_LOAD)


def without_paths(stored: dict[str, Any]) -> dict[str, Any]:
    """For a model that leaves this machine."""
    stored = copy.deepcopy(stored)
    for section, name in (key.split(".") for key in _PATHS):
        stored[section][name] = None
    return stored


def copy_code(config: ConfigDict, folder: Path) -> None:
    """Keep the files that define the user's own task or model, so that the run folder stands alone."""
    for key, value in own_code(config).items():
        if source := _source_file(value):
            write_atomically(folder / f"{key}.py", Path(source).read_bytes())


def _plainest(stored: dict[str, Any]) -> ConfigDict:
    """The shared keys that a config was built on. A run stored before one of them existed ran with this value."""
    language_model = "backwards" in stored["data"] and "cell" in stored.get("model", {})
    return language_model_config() if language_model else base_config()


def lacked_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """The keys of its own task that a run is too old to have, with the values that go on as it began."""
    return {key: value for key, value in _ADDED.get(stored["task"], {}).items() if key not in flatten(stored)}


def stored_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings by dotted key, with the shared keys that it lacks."""
    return flatten(_plainest(stored)) | lacked_keys(stored) | flatten(stored)


def from_stored(stored: dict[str, Any], folder: Path, trust_code: bool) -> ConfigDict:
    """The config of a run, with the shared keys that it lacks."""
    config = _plainest(stored)
    for key, value in (lacked_keys(stored) | flatten(stored)).items():
        if key in _NEEDED_TO_LOAD and str(value).startswith(CODE):
            value = _import_code(key, value, folder, trust_code)
        *sections, name = key.split(".")
        section = config
        for part in sections:
            if part not in section:
                section[part] = ConfigDict()
            section = section[part]
        section[name] = value
    return config


def _import_code(key: str, reference: str, folder: Path, trust_code: bool) -> Any:
    module, _, name = reference.removeprefix(CODE).partition(":")
    place = module or folder / f"{key}.py"
    if not trust_code:
        raise UsageError(
            f"{folder} needs to run {name} from {place}; if you trust that code, add --trust-code "
            "(in Python, trust_code=True)"
        )
    try:
        source = importlib.import_module(module) if module else import_file(Path(place))
        return functools.reduce(getattr, name.split("."), source)
    except (ImportError, AttributeError, OSError) as error:
        raise UsageError(f"{folder} needs {name} from {place}, which is missing: {error}") from None


def fixed_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """The keys that decide what a run computes. The others may change when it resumes."""
    free = (*_PATHS, *_LENGTH.split(), *_HOUSEKEEPING.split(), "parallel.*")
    values = stored_keys(stored)
    fixed = {key: value for key, value in values.items() if not any(fnmatch(key, pattern) for pattern in free)}
    return fixed | {f"{key} is set": values[key] is not None for key in _STARTS}


def chosen_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """The fixed keys that are set, and not to their plainest value. A key that is added later is not one.

    They name a run's folder, and an older folder must keep its name.
    """
    plain, fixed = flatten(_plainest(stored)) | _ADDED.get(stored["task"], {}), fixed_keys(stored)
    later = ("train.follow_corpus", *(() if fixed.get("train.teacher") else ("model.ngrams", "student.")))
    return {k: value for k, value in fixed.items() if value not in (None, plain.get(k)) and not k.startswith(later)}
