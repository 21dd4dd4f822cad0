"""Finding the files that a name stands for."""

import dataclasses
import glob
import itertools
import os
import posixpath
import re
import zipfile
from pathlib import Path, PurePosixPath

from jaxlm.errors import FileError
from jaxlm.files import as_url
from jaxlm.text.records.streams import File, reach, reading

# What Spark, Dask, Databricks and Hadoop leave among their shards.
_MARKERS = (
    r"_SUCCESS|_(common_|spark_)?metadata|_(committed|started)_\w+|_temporary|_delta_log"
    r"|.*_\$folder\$"
)
_HIDDEN = re.compile(rf"\..*|~\$.*|.*~|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|{_MARKERS}")
_NOTES = re.compile(r"(README|LICEN[CS]E)(\.\w+)?")
# Folders that programs keep beside the user's. Any other may be a class, whatever it is called.
_OF_A_TOOL = re.compile(
    r"__MACOSX|__pycache__|\.(git\w*|hg|svn|bzr|dvc|ipynb_checkpoints|idea|vs|vscode|obsidian|history|v?env|tox"
    r"|\w*cache|trash.*|spotlight.*|fseventsd|temporaryitems|apple\w+|dropbox.*|st\w+|sync|snapshots?"
    r"|backups?|bak|old|te?mp)|" + _MARKERS,
    re.IGNORECASE,
)

Parts = tuple[str, ...]  # A path from a folder or archive.


def is_marker(path: object) -> bool:
    return bool(re.fullmatch(_MARKERS, os.path.basename(str(path))))


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _all_names(place: Path) -> list[Parts]:
    if is_archive(place):
        try:
            with zipfile.ZipFile(place) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
        except zipfile.BadZipFile:
            raise FileError(
                place, "is damaged, or is not a zip archive; copy or compress it again"
            ) from None
        if any(
            member.flag_bits & 1 or member.compress_type not in (0, 8, 12, 14) for member in members
        ):
            raise FileError(
                place,
                "is encrypted, or compressed in a way that Python cannot read; unpack it first",
            )
        return sorted(PurePosixPath(member.filename).parts for member in members)

    def refuse(error: OSError) -> None:
        if not _HIDDEN.fullmatch(Path(error.filename).name):
            raise FileError(
                error.filename, f"cannot be read ({error.strerror}); check its permissions"
            )

    walk = os.walk(place, onerror=refuse, followlinks=True)
    return sorted(
        Path(root, name).relative_to(place).parts for root, _, found in walk for name in found
    )


def _is_data(parts: Parts) -> bool:
    return not any(_HIDDEN.fullmatch(part) or _NOTES.fullmatch(part) for part in parts)


def _data_names(names: list[Parts], has_classes: bool) -> list[Parts]:
    """Less hidden files, READMEs and licences.

    But no class is lost for its own name, or its files'.
    """
    kept = set(filter(_is_data, names))
    if not has_classes:
        return sorted(kept)
    endings = {Path(parts[-1]).suffix for parts in kept if len(parts) > 1}
    for folder, inside in itertools.groupby(
        (parts for parts in names if len(parts) > 1), lambda parts: parts[0]
    ):
        visible = [parts for parts in inside if not any(map(_HIDDEN.fullmatch, parts[1:]))]
        texts = [parts for parts in visible if _is_data(parts[1:])] or visible
        is_like_the_others = all(Path(parts[-1]).suffix in endings for parts in texts)
        if not _HIDDEN.fullmatch(folder) or (
            is_like_the_others and not _OF_A_TOOL.fullmatch(folder)
        ):
            kept.update(texts)
    return sorted(kept)


def list_files(place: Path, has_classes: bool = False, inside: Parts = ()) -> list[File]:
    """The data in a folder or zip archive, or in a folder `inside` one, in a fixed order."""
    names = [parts for parts in _all_names(place) if parts[: len(inside)] == inside]
    if inside in names:
        return [File(place, "/".join(inside))]
    tops = {parts[0] for parts in _data_names(names, has_classes)}
    if is_archive(place) and not inside and len(tops) == 1 and (*tops,) not in names:
        # Zipping a folder puts everything under its name.
        return list_files(place, has_classes, (*tops,))
    files = []
    for parts in _data_names([parts[len(inside) :] for parts in names], has_classes):
        folder = parts[0] if len(parts) > 1 else ""
        path = place.joinpath(*parts)
        if is_archive(place):
            files.append(File(place, "/".join(inside + parts), folder))
        elif is_archive(path):
            members = list_files(path, has_classes)
            files += [
                dataclasses.replace(file, folder=folder) if has_classes and folder else file
                for file in members
            ]
        else:
            files.append(File(path, folder=folder))
    return files


def _remote_files(url: str, has_classes: bool) -> list[File]:
    system, path = reach(url)
    name = url.partition("?")[0]
    with reading(name, is_remote=True):
        if not url.endswith("/") and system.isfile(path):
            return [File(Path(path.partition("?")[0]), url=url)]
        found = {}
        tops = [path] if system.exists(path) else system.glob(path)
        for top in itertools.filterfalse(is_marker, tops):
            keys = system.find(top)
            # In a bucket, an empty file may stand for a folder, with or without a last slash.
            folders = set(map(posixpath.dirname, keys))
            below = [key for key in keys if key.rstrip("/") not in folders]
            names = [PurePosixPath(key).relative_to(top).parts for key in below]
            for parts in _data_names(names, has_classes):
                found["/".join([top.rstrip("/"), *parts])] = parts[0] if parts[1:] else ""
    if not found:
        raise FileError(name, "does not exist, or holds no files; check the address")
    return [
        File(Path(key), folder=folder, url=system.unstrip_protocol(key))
        for key, folder in sorted(found.items())
    ]


def find_files(name: str | os.PathLike[str], has_classes: bool = False) -> list[File]:
    """The files of a path, folder, glob, archive or URL.

    `corpus.zip/train.txt` names a part of an archive.
    """
    path = Path(re.sub("^file:/+", "/", str(name))).expanduser()
    if str(name) == "-":
        return [File(path)]
    archive = next((parent for parent in path.parents if is_archive(parent)), None)
    if url := as_url(name):
        files = _remote_files(url, has_classes)
    elif archive:
        files = list_files(archive, has_classes, path.relative_to(archive).parts)
    else:
        paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        if not paths:
            raise FileError(
                name, f"does not exist; check the path (the current folder is {Path.cwd()})"
            )
        found = (
            list_files(path, has_classes) if path.is_dir() or is_archive(path) else [File(path)]
            for path in paths
            if not is_marker(path)
        )
        files = list({str(file): file for group in found for file in group}.values())
    if not files:
        raise FileError(name, "holds no files; give a text file, or a folder of them")
    return files
