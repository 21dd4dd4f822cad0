"""From a config file, its preset and the user's overrides to a config with each key's origin."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict, FieldReference

from jaxlm.config.recipes import open_keys
from jaxlm.errors import FileError, Place, UsageError, suggestion

FILE_MODULE_PREFIX = "_jaxlm_file_"
# Where a key's value came from. What jaxlm works out by itself is `CHOSEN`.
FILE = "file"
PRESET = "preset"
USER = "user"
CHOSEN = "chosen"

_FILE_KEYS = ("data.train", "data.valid", "data.test", "data.unlabelled")
_COMMA_KEYS = re.compile(r"model\.(adaptive_cutoffs|\w+_units)|data\.(text|label|weight)_column")
_WANTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    tuple: 'a tuple, such as "(20, 60)"',
    list: 'a list, such as "[20, 60]"',
    ConfigDict: """a dictionary, such as "{'size': 20}\"""",
}


class Setting(FieldReference):
    """A key's value and its origin.

    Assigning to the key, even the same value, makes it the user's.
    """

    def __init__(self, value: Any, kind: type | None = None, origin: str = FILE) -> None:
        super().__init__(value, kind)
        self.origin = origin

    def set(self, value: Any, type_safe: bool = True) -> None:
        super().set(value, type_safe)
        self.origin = USER

    def __repr__(self) -> str:
        return repr(self.get())

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For `copy.deepcopy`. The base class would restore only its own attributes."""
        self.__dict__.update(state)


def shipped_configs() -> dict[str, Path]:
    """The wheel has them inside the package; an editable install finds them in the checkout."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def import_file(path: Path) -> ModuleType:
    name = FILE_MODULE_PREFIX + hashlib.sha256(str(path.resolve()).encode()).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None:
        raise FileError(
            path, "is not a Python file; a config is a .py file that defines get_config(preset)"
        )
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path.resolve(), "exec"), module.__dict__)
    return module


def find_config(name: str) -> tuple[Path, str]:
    """The file and the preset."""
    file, colon, preset = name.rpartition(":")
    if not colon or preset.endswith(".py"):
        file = name
        preset = ""
    path = shipped_configs().get(file, Path(file))
    if not path.is_file():
        shipped = ", ".join(shipped_configs())
        raise UsageError(f"there is no config {file}; give the path of a .py file, or {shipped}")
    return path, preset


def get_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Load a config.

    Args:
        name: A built-in config or a file, with any preset: `awd`, `awd:ptb`, `configs/awd.py:ptb`.
        overrides: Values by dotted key, as in `{"train.epochs": 2}`. Text is read as a flag's is.

    Returns:
        A `ConfigDict`. Keys can be added to its `model` section, for a module of your own.

    Raises:
        UsageError: There is no such config, preset or key, or a value is of the wrong kind.
    """
    path, preset = find_config(name)
    try:
        make = import_file(path).get_config
        config = make(preset) if preset or inspect.signature(make).parameters else make()
    except UsageError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        place = Place(str(path), lines[-1] if lines else None)
        # For a locked config, ml_collections lists every key and value.
        problem = re.sub(r"Other fields present.*?(?=Did you mean|$)", "", str(error), flags=re.S)
        raise FileError(place, f"{type(error).__name__}: {' '.join(problem.split())}") from error
    if not isinstance(config, ConfigDict):
        raise FileError(
            Place(str(path)),
            "get_config must return a ConfigDict; start from jaxlm.get_config('awd')",
        )
    for key, value in (overrides or {}).items():
        override(config, key, value)
    return _locked(config)


def _locked(config: ConfigDict) -> ConfigDict:
    """Against misspelt keys. One in `model` is found when the config is checked."""
    config.lock()
    config.get("model", ConfigDict()).unlock()
    return config


def with_preset(
    config: ConfigDict, presets: Mapping[str, Mapping[str, Any]], preset: str
) -> ConfigDict:
    """The last line of a config file. It applies the preset, and locks out misspelt keys.

    Whatever is set after this counts as the user's.
    """
    if preset and preset not in presets:
        raise UsageError(f"there is no preset {preset}; {suggestion(preset, presets)}")
    changes = presets.get(preset, {})
    for key, value in changes.items():
        override(config, key, value)
    may_be_chosen = open_keys(fields(config))
    for key, field in fields(config).items():
        origin = PRESET if key in changes else FILE
        if isinstance(field, Setting):
            field.origin = origin
        elif not isinstance(field, FieldReference):
            replace_field(config, key, Setting(field, origin=origin))
        elif key in may_be_chosen:
            replace_field(config, key, Setting(field.get(), field.get_type(), origin))
    return _locked(config)


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """A nested config or dictionary, by dotted key. Flax's `flatten_dict` would import JAX."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def fields(config: ConfigDict) -> dict[str, Any]:
    """Each key's `FieldReference`, or else its plain value."""
    found: dict[str, Any] = {}
    for name, field in config.items(preserve_field_references=True):
        if isinstance(config[name], ConfigDict):
            found |= {f"{name}.{key}": inner for key, inner in fields(config[name]).items()}
        else:
            found[name] = field
    return found


def origins(config: ConfigDict) -> dict[str, str]:
    def origin(field: Any) -> str:
        if isinstance(field, Setting):
            return field.origin
        is_filled_placeholder = isinstance(field, FieldReference) and field.get() is not None
        return USER if is_filled_placeholder else FILE

    return {key: origin(field) for key, field in fields(config).items()}


def replace_field(config: ConfigDict, key: str, field: Setting) -> None:
    section, name = _place(config, key)
    with section.unlocked():
        del section[name]
        section[name] = field


def _place(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    section, _, name = key.rpartition(".")
    return config[section] if section else config, name


def key_type(config: ConfigDict, key: str) -> Any:
    """A key may also name a section, or a part of a value, as in `model.sizes[0]`."""
    keys = flatten(config)
    if key in keys or any(known.startswith(f"{key}.") for known in keys):
        section, name = _place(config, key)
        return section.get_type(name)
    for whole, value in keys.items():
        if key.startswith((f"{whole}[", f"{whole}.")):
            from ml_collections.config_flags import config_path

            with contextlib.suppress(LookupError, TypeError, ValueError):
                if not isinstance(value, str | tuple):
                    return config_path.get_type(key, config)
            raise UsageError(
                f"{key} cannot be set, since {whole} is {value!r}; set the whole of {whole}"
            )
    raise no_such_key(key, keys)


def no_such_key(key: str, known: Collection[str]) -> UsageError:
    """It may be in the wrong section, or be cut to its initials, as `lr` is."""

    def is_called(other: str) -> bool:
        name = other.rpartition(".")[2]
        initials = "".join(word[0] for word in name.split("_") if word)
        return key.rpartition(".")[2] in (name, initials)

    section = key.partition(".")[0]
    namesakes = sorted(filter(is_called, known), key=len)
    namesakes.sort(key=lambda other: not other.startswith(section))
    hint = f"did you mean {namesakes[0]}?" if namesakes else suggestion(key, known)
    return UsageError(f"there is no config key {key}; {hint}")


def override(config: ConfigDict, key: str, *values: Any) -> None:
    """Set one key, or those of a section that a dictionary names. `None` unsets a key.

    Text is read as `config_flags` reads it, so a tuple takes all the values and any other key the
    last.
    """
    kind = key_type(config, key)
    value = _as_given(key, kind, values[-1])
    is_text = kind is str or key in _FILE_KEYS  # A file called 2020 is not a number.
    try:
        if kind is ConfigDict:
            entries = ast.literal_eval(value) if isinstance(value, str) else value
            for name, entry in entries.items():
                override(config, f"{key}.{name}", entry)
        elif isinstance(value, str) and not is_text and kind is not type(None):
            _set_as_flags(config, key, values if kind is tuple else [value])
        elif key in flatten(config):
            section, name = _place(config, key)
            section[name] = value
        else:
            from ml_collections.config_flags import config_path

            config_path.set_value(key, config, value)
    except UsageError:
        raise
    except (AttributeError, KeyError, SyntaxError, TypeError, ValueError):
        wanted = _WANTED.get(kind, f"a {kind.__name__}")
        raise UsageError(f"{key} must be {wanted}, not {value!r}") from None


def _as_given(key: str, kind: Any, value: Any) -> Any:
    """Our additions to the forms of `config_flags`: None, paths, and lists for text with commas."""
    if isinstance(value, os.PathLike) or (kind is str and type(value) is int):
        return str(value)
    if isinstance(value, str) and value == "None":
        return None
    if kind is not str or not _COMMA_KEYS.fullmatch(key):
        return value
    items = value
    if isinstance(value, str) and value.startswith(("(", "[")):
        with contextlib.suppress(SyntaxError, ValueError):
            items = ast.literal_eval(value)
    return ",".join(map(str, items)) if isinstance(items, tuple | list) else value


def _set_as_flags(config: ConfigDict, key: str, texts: Sequence[str]) -> None:
    from absl import flags
    from ml_collections import config_flags

    words = ["jaxlm", *(f"--config.{key}={text}" for text in texts)]
    parser = flags.FlagValues()
    config_flags.DEFINE_config_dict(
        "config", config, flag_values=parser, lock_config=False, sys_argv=words
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # About text that is not Python.
            parser(words)
    except (flags.Error, config_flags.config_flags.UnsupportedOperationError) as error:
        raise ValueError from error


class _Frozen(ConfigDict):
    """A resolved config.

    Unlike ml_collections' own, it can hold the user's lists and data frames.
    """

    def __setitem__(self, key: str, *value: Any) -> None:
        raise AttributeError(
            f"{key} cannot change once the config is resolved; set it before training"
        )

    __delitem__ = __setitem__


def frozen(config: ConfigDict, chosen: Mapping[str, Any]) -> ConfigDict:
    """A copy that cannot change, with jaxlm's `chosen` values for some dotted keys.

    Lists and data frames are shared.
    """
    copy = _Frozen()
    origin_of = origins(config)
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            inside = (key for key in chosen if key.startswith(f"{name}."))
            entry = frozen(value, {key.partition(".")[2]: chosen[key] for key in inside})
        elif name in chosen:
            entry = Setting(chosen[name], object, CHOSEN)
        else:
            entry = Setting(value, config.get_type(name), origin_of[name])
        ConfigDict.__setitem__(copy, name, entry)
    return copy
