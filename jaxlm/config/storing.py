"""A config as JSON.

Functions and classes are stored by name, and are imported again only when the caller allows it.
"""

import fnmatch
import functools
import hashlib
import importlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.keys import base_config
from jaxlm.config.loading import (
    FILE,
    FILE_MODULE_PREFIX,
    Setting,
    flatten,
    import_file,
    origins,
    replace_field,
)
from jaxlm.config.recipes import open_keys
from jaxlm.errors import UsageError
from jaxlm.files import as_url, paired_names, several_names, write_atomically

IN_MEMORY = "<in memory>"
IMPORTED = "imported"  # The training data and its fingerprint, for a run that was not trained here.
PUBLISHED = "fastai:"  # Begins the name of a model that `train.init_from` downloads.
CODE = "code:"
_TOKENIZER_KEYS = ("data.tokenizer", "data.source_tokenizer")
_NEEDED_TO_LOAD = ("task", "model.module", "model.cell", *_TOKENIZER_KEYS)
_STARTS = ("data.vocabulary", "train.init_from", "train.init_vectors")
PATH_KEYS = ("data.dir", "data.train", "data.valid", "data.test", "data.unlabelled", *_STARTS)
# The run folder keeps the file itself.
_TOKENIZER_FILES = {".model": "sentencepiece", ".json": "huggingface"}
# Any of these may change when a run resumes: where its data is, its length, and its housekeeping.
_FREE_KEYS = (
    *PATH_KEYS,
    *("train.epochs", "train.max_steps", "train.minutes", "train.finetune_epochs"),
    *("train.patience", "student.epochs"),
    *("train.accumulation", "train.log_every", "train.checkpoint_minutes", "train.profile_*"),
    *("train.max_skips", "train.validate_every", "data.encoding", "parallel.*"),
)
# A resumed run may have to be told these, if they can no longer be guessed. Its data is checked.
READING_KEYS = ("data.format", "data.text_column")


def to_stored(config: ConfigDict | dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The config as nested, JSON-ready dictionaries."""
    stored = {}
    for name, value in config.items():
        key = prefix + name
        is_section = isinstance(value, ConfigDict | dict) and key not in PATH_KEYS
        stored[name] = to_stored(value, f"{key}.") if is_section else _store(key, value)
    return stored


def _store(key: str, value: Any) -> Any:
    if value is None:
        return None
    if key in PATH_KEYS:
        names = several_names(value)
        if not names and not isinstance(value, str | os.PathLike):
            return IN_MEMORY
        if str(value).startswith(("tfds:", PUBLISHED)):
            return value
        if url := as_url(value):
            return url.partition("?")[0]  # A query may hold a secret.
        names = names or paired_names(str(value)) or [os.fspath(value)]
        return ",".join(os.path.abspath(os.path.expanduser(name)) for name in names)
    if key in _TOKENIZER_KEYS and Path(str(value)).suffix in _TOKENIZER_FILES:
        return _TOKENIZER_FILES[Path(value).suffix]
    if callable(value):
        while isinstance(value, functools.partial):
            value = value.func
        name = getattr(value, "__qualname__", type(value).__qualname__)
        if key in _NEEDED_TO_LOAD and "<locals>" in name:
            raise UsageError(
                f"{key} is {name}; "
                "define it at the top level of its file, so that the run can be loaded"
            )
        return f"{CODE}{'' if _source_file(value) else value.__module__}:{name}"
    return list(value) if isinstance(value, tuple) else value


def _source_file(value: Any) -> str | None:
    """The file of something that cannot be imported by name: a config file or a script."""
    module = getattr(value, "func", value).__module__  # A partial stands for its function.
    loose = module == "__main__" or module.startswith(FILE_MODULE_PREFIX)
    return getattr(sys.modules.get(module), "__file__", None) if loose else None


def own_code(config: ConfigDict) -> dict[str, Any]:
    """The keys that name code of the user's own, without which the run cannot be loaded."""
    values = flatten(config)
    return {key: values[key] for key in _NEEDED_TO_LOAD if callable(values.get(key))}


def names_code(stored: dict[str, Any]) -> bool:
    """Whether loading this config would need code to be trusted."""
    return any(str(flatten(stored).get(key)).startswith(CODE) for key in _NEEDED_TO_LOAD)


def copy_code(config: ConfigDict, folder: Path) -> None:
    """Keep the files that define the user's own task or model, so that the run stands alone."""
    for key, value in own_code(config).items():
        source = _source_file(value)
        if source:
            write_atomically(folder / f"{key}.py", Path(source).read_bytes())


def from_stored(
    stored: dict[str, Any], folder: Path, trust_code: bool, given: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Code that is `given` for a key is taken in place of the folder's."""
    config = ConfigDict(stored)
    for key, value in flatten(stored).items():
        if key in _NEEDED_TO_LOAD and str(value).startswith(CODE):
            code = (given or {}).get(key) or _import_code(key, value, folder, trust_code)
            replace_field(config, key, Setting(code, object))
    return config


def _import_code(key: str, reference: str, folder: Path, trust_code: bool) -> Any:
    module, _, name = reference.removeprefix(CODE).partition(":")
    place = module or folder / f"{key}.py"
    if not trust_code:
        raise UsageError(
            f"{folder} needs to run {name} from {place}; if you trust that code, add --trust-code"
        )
    try:
        source = importlib.import_module(module) if module else import_file(Path(place))
        return functools.reduce(getattr, name.split("."), source)
    except (ImportError, AttributeError, OSError) as error:
        raise UsageError(f"{folder} needs {name} from {place}, which is missing: {error}") from None


def fixed_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """The keys that decide what a run computes. The others may change when it resumes."""
    values = flatten(stored)
    free = {key for pattern in _FREE_KEYS for key in fnmatch.filter(values, pattern)}
    fixed = {key: value for key, value in values.items() if key not in free}
    fixed["train.epochs is 0"] = values["train.epochs"] == 0
    return fixed | {f"{key} is set": values[key] is not None for key in _STARTS}


def run_digest(config: ConfigDict) -> str:
    """Equal for two configs only if they stand for one run: the same settings, code and data."""
    fixed = fixed_keys(to_stored(config))
    unset = fixed_keys(to_stored(base_config()))
    # A key that could follow the corpus makes another run if it is set, even to its usual value.
    origin_of = origins(config)
    pinned = sorted(key for key in open_keys(origin_of) & fixed.keys() if origin_of[key] != FILE)
    settings = {key: value for key, value in fixed.items() if value != unset.get(key)}
    if config.train.init_from is None:  # Then there are no classes to keep.
        settings.pop("train.keep_classes", None)
    sources = {}
    for key, value in flatten(config).items():
        if callable(value):
            sources[key] = os.path.abspath(_source_file(value) or os.sep)
        elif key in _TOKENIZER_KEYS and _store(key, value) != value:
            sources[key] = os.path.abspath(os.path.expanduser(value))
        elif key in PATH_KEYS and key != "data.test" and value is not None:
            sources[key] = _data_name(key, value)
    described = json.dumps([settings, pinned, sources], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


def _data_name(key: str, value: Any) -> str:
    """A path, or a hash of what is in memory. An iterator cannot be looked into."""
    name = _store(key, value)
    if name != IN_MEMORY or isinstance(value, Iterator):
        return name
    import joblib

    return joblib.hash(value)
