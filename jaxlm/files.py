"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import ctypes
import glob
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxlm.errors import FileError

TOKEN_CACHE = "tokens-v2"  # Raise this when the layout changes, or any reader or tokenizer would give other tokens.
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.


def cache_folder(name: str) -> Path:
    """A folder for things that can be rebuilt: under $JAXLM_CACHE, or else the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("JAXLM_CACHE") or Path(home) / "jaxlm") / name


def output_path(name: str | Path, endings: tuple[str, ...] = ("",)) -> Path:
    """Checked before the work is done, not after."""
    path = Path(name).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise FileError(name, "cannot be written; name a file in a folder that exists")
    if not path.name.lower().endswith(endings):
        raise FileError(name, f"must end in {' or '.join(endings)}")
    return path


def paired_names(name: str) -> list[str]:
    """The two halves of `FILE,FILE`; or none, if this is one name that may hold a comma."""
    for comma in (at for at, letter in enumerate(name) if letter == ","):
        halves = [name[:comma], name[comma + 1 :]]
        if not os.path.exists(name) and any(
            glob.glob(os.path.expanduser(half)) or os.path.exists(half) for half in halves
        ):
            return halves
    return []


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=1) + "\n").encode())


def sync_and_hash(path: Path) -> str:
    """Force a file out to the disk, and return its SHA-256."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace_folder(new: Path, place: Path) -> None:
    """Move `new` to `place`. What was there is left in `new`'s parent folder. On Linux, the two change in one step."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap and swap(_CURRENT_FOLDER, bytes(new), _CURRENT_FOLDER, bytes(place), _EXCHANGE) == 0:
        return
    earlier = new.with_name(f"{new.name}.earlier")
    try:
        if place.exists():
            place.rename(earlier)
        new.rename(place)
    finally:
        if earlier.exists() and not place.exists():
            earlier.rename(place)
