"""Finding the training, validation and test files of a folder by their usual names."""

import re
from pathlib import Path

from jaxlm.errors import FileError, UsageError
from jaxlm.text.records.listing import HIDDEN, is_archive, list_files
from jaxlm.text.records.streams import File

_WORDS = {"train": {"train", "training"}, "valid": {"valid", "validation", "val", "dev"}}
_WORDS["test"] = {"test", "testing", "eval"}
_ALIASES = {"trec_10.label": "test"}


def split_of(name: str) -> str | None:
    """The last word that names a split decides: `training-set.dev.txt` is for validation."""
    words = reversed(re.findall(r"[a-z]+", name.lower()))
    by_word = (split for word in words for split in _WORDS if word in _WORDS[split])
    return _ALIASES.get(name.lower()) or next(by_word, None)


def _entries(folder: str | Path) -> list[Path]:
    place = Path(folder).expanduser()
    if is_archive(place):
        members = [Path(file.member).parts for file in list_files(place)]
        depth = int(len({parts[0] for parts in members}) == 1 and len(members[0]) > 1)
        return sorted({place.joinpath(*parts[: depth + 1]) for parts in members})
    if place.is_dir():
        return sorted(path for path in place.iterdir() if not HIDDEN.fullmatch(path.name))
    if place.exists():
        raise UsageError(f"data.dir is {folder}, which is a file; use --config.data.train={folder}")
    raise UsageError(
        f"data.dir is {folder}, which does not exist; "
        f"check the path (the current folder is {Path.cwd()})"
    )


def has_suffix(folder: str | Path, suffix: str) -> bool:
    return any(File(path).name.endswith(suffix.lower()) for path in _entries(folder))


def find_splits(
    folder: str | Path, needed: set[str], suffix: str = "", advice: str = ""
) -> dict[str, Path]:
    """The file or folder of each needed split that is there.

    `suffix` picks one side of a parallel corpus. `advice` begins what to do about several files for
    one split.
    """
    entries = _entries(folder)
    found = {}
    ending = f".{suffix.lower().lstrip('.')}" if suffix else ""
    for split in sorted(needed, key=list(_WORDS).index):
        paths = [p for p in entries if split_of(p.name) == split and File(p).name.endswith(ending)]
        if len(paths) > 1:
            names = ", ".join(path.name for path in paths[:6])
            raise FileError(
                folder,
                f"has several {split} files ({names}); "
                f"{advice}choose with --config.data.{split}=FILE or a glob",
            )
        if paths:
            found[split] = paths[0]
    if "train" in needed and "train" not in found:
        names = ", ".join(path.name for path in entries[:6]) or "nothing"
        raise FileError(
            folder,
            f"has no training file, such as train{ending or '.txt'} (it holds {names}); "
            "name the file, or a whole folder, with --config.data.train",
        )
    return found
