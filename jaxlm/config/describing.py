"""A config's keys with their meanings, which are the comments beside them."""

import re
import textwrap
from pathlib import Path

from jaxlm.config import keys
from jaxlm.config.loading import find_config, flatten, get_config, import_file

_COMMENTED = re.compile(r"^ +(?:config\.)?([\w.]+) = .*?  # (.+)$", re.MULTILINE)


def meanings(path: Path) -> dict[str, str]:
    """A shared key means the same in every config, so its comment in keys.py wins."""
    return dict(pair for file in (path, Path(keys.__file__)) for pair in _COMMENTED.findall(file.read_text("utf-8")))


def describe(name: str) -> str:
    path, values = find_config(name)[0], flatten(get_config(name))
    known, lines = meanings(path), [f"The keys of {name}. Set one with --config.KEY=VALUE; None unsets it.", ""]
    for key in sorted(values, key=lambda key: ("." in key, key)):
        lines.append(f"  {key} = {getattr(values[key], '__name__', values[key])!r}")
        lines += textwrap.wrap(known.get(key, ""), 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    presets = getattr(import_file(path), "PRESETS", {})
    return "\n".join([*lines, "", f"Presets, as in --config=NAME:PRESET: {', '.join(presets) or 'none'}"])
