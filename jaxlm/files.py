"""Writing files so that a crash leaves the old content or the new, and nobody else's is lost."""

import contextlib
import ctypes
import glob
import hashlib
import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxlm.errors import FileError

COPY_AGAIN = "copy the whole run folder again"
# Raise this when the layout changes, or any reader or tokenizer would give other tokens.
TOKEN_CACHE = "tokens-v4"
# Linux's AT_FDCWD and RENAME_EXCHANGE.
_CURRENT_FOLDER = -100
_EXCHANGE = 2


def cache_folder(name: str) -> Path:
    """A folder for things that can be rebuilt: under $JAXLM_CACHE, or else the user's cache folder.

    What is kept there comes from the user's text, so nobody else may read a new one.
    """
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("JAXLM_CACHE") or Path(home) / "jaxlm") / name
    with contextlib.suppress(OSError):  # Whoever writes there finds that out.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def is_private(folder: Path) -> bool:
    """Whether only this user can write there, as must hold wherever code is kept to be run."""
    about = folder.stat()
    return hasattr(os, "getuid") and about.st_uid == os.getuid() and not about.st_mode & 0o022


def output_path(name: str | Path, endings: tuple[str, ...] = ("",)) -> Path:
    """Checked before the work is done, not after."""
    path = Path(name).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise FileError(name, "cannot be written; name a file in a folder that exists")
    if path.exists() and not os.access(path, os.W_OK):
        raise FileError(name, "is read-only; name another file, or let it be written")
    if not path.name.lower().endswith(endings):
        raise FileError(name, f"must end in {' or '.join(endings)}")
    return path


def check_unnamed_output(path: Path, is_ours: Callable[[bytes], bool], advice: str) -> None:
    """A file that the user did not name is replaced only if its first bytes show it is ours."""
    if not os.path.lexists(path):
        return
    with contextlib.suppress(OSError), path.open("rb") as file:
        if is_ours(file.read(4096)):
            return
    raise in_the_way(path, advice)


def in_the_way(path: Path | str, advice: str) -> FileError:
    return FileError(path, f"is in the way, and would be lost; move it, or {advice}")


def as_url(name: object) -> str:
    """The URL that a name is, or else nothing. The slash that `Path` drops is put back."""
    url = re.sub(r"(^|::)([a-z][a-z\d+]+):/(?!/)", r"\1\2://", str(name))
    is_local = url.startswith("file:") or os.path.exists(str(name))
    return url if re.match(r"(\w+::)*[a-z][a-z\d+]+://", url) and not is_local else ""


def several_names(given: object) -> list[str]:
    """The files that a list or `FILE,FILE,...` names; or none, if this is one name or no names."""

    def is_there(name: str) -> bool:
        path = os.path.expanduser(name)
        return os.path.exists(path) or bool(glob.glob(path))

    if isinstance(given, str):
        names = [name.strip(" '\"") for name in given.strip("[]()").split(",") if name.strip()]
        is_list = names != [given] and not is_there(given) and any(map(is_there, names))
        return names if is_list else []
    if not isinstance(given, list | tuple):
        return []
    are_files = (
        isinstance(item, os.PathLike)
        or (isinstance(item, str) and "." in item and os.path.isfile(item))
        for item in given
    )
    return list(map(os.fspath, given)) if all(are_files) else []


def paired_names(name: str) -> list[str]:
    """The two halves of `FILE,FILE`; or none, if this is one name that may hold a comma."""
    for comma in (at for at, letter in enumerate(name) if letter == ","):
        halves = [name[:comma], name[comma + 1 :]]
        halves_found = (
            glob.glob(os.path.expanduser(half)) or os.path.exists(half) for half in halves
        )
        if not os.path.exists(name) and any(halves_found):
            return halves
    return []


@contextlib.contextmanager
def naming_errors(path: Path | str) -> Iterator[None]:
    """The system's error names no file, or else a draft that the user has never heard of."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the permissions of `old`, and its owner and group as far as the system allows."""
    about = old.stat()
    for owner, group in (-1, about.st_gid), (about.st_uid, -1):
        with contextlib.suppress(OSError, AttributeError):  # Windows has no chown.
            os.chown(new, owner, group)
    shutil.copystat(old, new)
    os.utime(new)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft of this call's own, which takes the place of `path` once it is whole."""
    draft = path.with_name(f".{path.name[:50]}.draft-{secrets.token_hex(6)}")
    is_new = not path.exists()
    first_mode = 0o666 if is_new else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            _copy_access(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """A file that the user asked for. A link stays a link, and a device or pipe is written to."""
    is_device = path.parent in (Path("/dev"), Path("/dev/fd"))
    is_stream = path.exists() and (is_device or not path.is_file())
    with naming_errors(path), path.open("ab") if is_stream else _replacing(path.resolve()) as file:
        yield file


def write_output(path: Path, content: bytes | Iterable[bytes]) -> None:
    with open_output(path) as file:
        file.writelines([content] if isinstance(content, bytes) else content)


def write_atomically(path: Path, content: bytes) -> None:
    """A file of our own, in a run folder or the cache."""
    with naming_errors(path), _replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=1) + "\n").encode())


def read_json(path: Path, advice: str = COPY_AGAIN) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        raise FileError(path, f"is missing or damaged; {advice}") from None


def files_in(folder: Path) -> dict[str, Path]:
    """Every file below a folder, by its name from there, in order."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def checksum(path: Path) -> str | None:
    """A file's SHA-256, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(folder: Path) -> dict[str, str | None]:
    """Force a folder's files out to the disk, and return their checksums by name."""
    files = files_in(folder)
    for path in files.values():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return {name: checksum(path) for name, path in files.items()}


@contextlib.contextmanager
def draft_folder(folder: Path, check_replaceable: Callable[[Path], None]) -> Iterator[Path]:
    """A new folder to fill. If all goes well, it then takes the place and permissions of `folder`.

    `check_replaceable` refuses a folder whose content must stay. It is asked again at the end.
    """
    place = folder.resolve()
    check_replaceable(folder)
    prefix = f".{place.name[:50]}.draft-"
    with (
        naming_errors(folder),
        tempfile.TemporaryDirectory(prefix=prefix, dir=place.parent) as drafts,
    ):
        draft = Path(drafts, "new")
        draft.mkdir()
        yield draft
        check_replaceable(folder)
        for new in [*draft.rglob("*"), draft]:
            old = place / new.relative_to(draft)
            if old.exists():
                _copy_access(old, new)
        _replace_folder(draft, place)


def _replace_folder(new: Path, place: Path) -> None:
    """What was at `place` is left in `new`'s parent folder.

    On Linux, the two change in one step.
    """
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap and swap(_CURRENT_FOLDER, bytes(new), _CURRENT_FOLDER, bytes(place), _EXCHANGE) == 0:
        return
    set_aside = new.with_name(f"{new.name}.earlier")
    try:
        if place.exists():
            place.rename(set_aside)
        new.rename(place)
    finally:
        if set_aside.exists() and not place.exists():
            set_aside.rename(place)
