"""Finding a config file, choosing its preset, and applying overrides."""

import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict, FieldReference

from jaxlm.config.values import OpenDefault, as_value, wanted
from jaxlm.errors import FileError, Place, UsageError, suggestion

FILE_MODULE_PREFIX = "_jaxlm_file_"


def shipped_configs() -> dict[str, Path]:
    """The wheel has them inside the package; an editable install finds them in the checkout."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def import_file(path: Path) -> ModuleType:
    name = FILE_MODULE_PREFIX + hashlib.sha256(str(path.resolve()).encode()).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None:
        raise FileError(path, "is not a Python file; a config is a .py file that defines get_config(preset)")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path.resolve(), "exec"), module.__dict__)
    return module


def find_config(name: str) -> tuple[Path, str]:
    """The file and the preset."""
    file, colon, preset = name.rpartition(":")
    if not colon or preset.endswith(".py"):
        file, preset = name, ""
    path = shipped_configs().get(file, Path(file))
    if not path.is_file():
        raise UsageError(f"there is no config {file}; give the path of a .py file, or {', '.join(shipped_configs())}")
    return path, preset


def get_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Load a config by name or path, with an optional preset: `awd`, `awd:ptb`, `configs/awd.py:ptb`.

    `overrides` maps dotted keys to values, as in `{"train.epochs": 2}`.
    """
    path, preset = find_config(name)
    try:
        make = import_file(path).get_config
        config = make(preset) if preset or inspect.signature(make).parameters else make()
    except UsageError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path.resolve())]
        place = Place(str(path), frames[-1].lineno if frames else None)
        raise FileError(place, f"{type(error).__name__}: {' '.join(str(error).split())}") from error
    if not isinstance(config, ConfigDict):
        raise FileError(Place(str(path)), "get_config must return a ConfigDict; start from jaxlm.get_config('awd')")
    for key, value in (overrides or {}).items():
        override(config, key, value)
    return config.lock()


def with_preset(config: ConfigDict, presets: Mapping[str, Mapping[str, Any]], preset: str) -> ConfigDict:
    """The last line of a config file: apply the chosen preset, and lock the config against misspelt keys."""
    if preset and preset not in presets:
        raise UsageError(f"there is no preset {preset}; {suggestion(preset, presets)}")
    for key, value in presets.get(preset, {}).items():
        override(config, key, value)
    return config.lock()


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """A nested config or dictionary, by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, ConfigDict | dict) else {prefix + key: value}
    return flat


def key_type(config: ConfigDict, key: str) -> Any:
    """A key may also name a section, or a part of a value, as in `model.sizes[0]`."""
    keys = flatten(config)
    if key in keys or any(known.startswith(f"{key}.") for known in keys):
        section, name = _place(config, key)
        return section.get_type(name)
    if whole := next((known for known in keys if key.startswith((f"{known}[", f"{known}."))), None):
        from ml_collections.config_flags import config_path

        try:
            if not isinstance(keys[whole], str | tuple):
                return config_path.get_type(key, config)
        except (LookupError, TypeError, ValueError):
            pass
        raise UsageError(f"{key} cannot be set, since {whole} is {keys[whole]!r}; set the whole of {whole}")
    namesakes = [known for known in keys if known.rpartition(".")[2] == key.rpartition(".")[2]]
    hint = f"did you mean {namesakes[0]}?" if namesakes else suggestion(key, keys)
    raise UsageError(f"there is no config key {key}; {hint}")


def _place(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    section, _, name = key.rpartition(".")
    return config[section] if section else config, name


def override(config: ConfigDict, key: str, value: Any) -> None:
    """Set one key, or those of a section that a dictionary names. Text is read as the key's type; `None` unsets it."""
    kind = key_type(config, key)
    try:
        parsed = as_value(key, kind, value)
        if kind is ConfigDict:
            for name, entry in parsed.items():
                override(config, f"{key}.{name}", entry)
        elif key in flatten(config):
            section, name = _place(config, key)
            section[name] = parsed
        else:
            from ml_collections.config_flags import config_path

            config_path.set_value(key, config, parsed)
    except UsageError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{key} must be {wanted(kind)}, not {value!r}") from None


class FrozenConfig(ConfigDict):
    """A resolved config. Unlike ml_collections' own frozen one, it can hold the user's lists and data frames."""

    def __setitem__(self, key: str, *value: Any) -> None:
        raise AttributeError(f"{key} cannot change once the config is resolved; set it before training")

    __delitem__ = __setitem__


def copy_config(config: ConfigDict, kind: type[ConfigDict] = ConfigDict, **changes: Any) -> ConfigDict:
    """A copy, editable unless `kind` is `FrozenConfig`. Lists and data frames are shared, not copied."""
    copy, fields = kind(), dict(config.items(preserve_field_references=True))
    for key, value in (dict(config.items()) | changes).items():
        if isinstance(value, ConfigDict):
            entry = copy_config(value, kind)
        elif isinstance(fields.get(key), OpenDefault) and fields[key].open and key not in changes:
            entry = OpenDefault(value, fields[key].under, fields[key].first)
        else:
            entry = FieldReference(value, config.get_type(key))
        ConfigDict.__setitem__(copy, key, entry)
    return copy
