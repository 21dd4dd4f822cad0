"""Finding the files that a name stands for."""

import contextlib
import dataclasses
import fnmatch
import glob
import itertools
import os
import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from jaxlm.errors import FileError
from jaxlm.files import as_url
from jaxlm.text.records.remote import is_web, reach, remote_errors, retrying, without_secrets
from jaxlm.text.records.streams import File

# What Spark, Dask, Databricks and Hadoop leave among their shards.
_MARKERS = (
    r"_SUCCESS|_(common_|spark_)?metadata|_(committed|started)_\w+|_temporary|_delta_log"
    r"|.*_\$folder\$"
)
HIDDEN = re.compile(rf"\..*|~\$.*|.*~|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|{_MARKERS}")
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
        if not HIDDEN.fullmatch(Path(error.filename).name):
            raise FileError(
                error.filename, f"cannot be read ({error.strerror}); check its permissions"
            )

    walk = os.walk(place, onerror=refuse, followlinks=True)
    return sorted(
        Path(root, name).relative_to(place).parts for root, _, found in walk for name in found
    )


def _is_data(parts: Parts) -> bool:
    return not any(HIDDEN.fullmatch(part) or _NOTES.fullmatch(part) for part in parts)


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
        visible = [parts for parts in inside if not any(map(HIDDEN.fullmatch, parts[1:]))]
        texts = [parts for parts in visible if _is_data(parts[1:])] or visible
        is_like_the_others = all(Path(parts[-1]).suffix in endings for parts in texts)
        if not HIDDEN.fullmatch(folder) or (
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


def _is_bucket(system: Any) -> bool:
    protocols = [system.protocol] if isinstance(system.protocol, str) else system.protocol
    return not {"s3", "gs", "abfs"}.isdisjoint(protocols)


def paths_below(system: Any, folder: str) -> Iterator[str]:
    """Every file below a remote folder.

    fsspec's `find` takes a folder that it fails to list for an empty one, except in a bucket.
    """
    if _is_bucket(system):
        yield from system.find(folder)
        return
    for entry in system.ls(folder, detail=True):
        path = entry["name"].rstrip("/")
        if entry["type"] != "directory":
            yield path
        elif path != folder.rstrip("/"):
            harmless = [PermissionError] if HIDDEN.fullmatch(posixpath.basename(path)) else []
            with contextlib.suppress(*harmless):
                yield from paths_below(system, path)


def _matches(system: Any, folder: str, pattern: Parts) -> Iterator[tuple[str, bool]]:
    """Each remote path that fits a glob, and whether it is a folder.

    fsspec's own glob enters hidden folders, and takes one that it fails to list for an empty one.
    """
    first = pattern[0]
    rest = pattern[1:]
    if first == "**" and rest:
        yield from _matches(system, folder, rest)
    for entry in system.ls(folder, detail=True):
        path = entry["name"].rstrip("/")
        name = posixpath.basename(path)
        is_hidden = name.startswith(".") and not first.startswith(".")
        if path == folder or is_hidden or not fnmatch.fnmatchcase(name, first):
            continue
        is_folder = entry["type"] == "directory"
        if not rest:
            yield path, is_folder
        elif is_folder:
            yield from _matches(system, path, pattern if first == "**" else rest)


def _remote_tops(system: Any, path: str) -> list[tuple[str, bool]]:
    """What a path or glob names, as `_matches` gives it."""
    parts = path.rstrip("/").split("/")
    try:
        about = system.info(path)
    except FileNotFoundError:
        magic = [at for at, part in enumerate(parts) if glob.has_magic(part)]
        if not magic or (is_web(path) and "?" in path):
            raise
        return list(_matches(system, "/".join(parts[: magic[0]]), tuple(parts[magic[0] :])))
    if is_web(path):
        return [(path, path.endswith("/"))]
    # In a bucket, an empty file may stand for a folder.
    return [(path, about["type"] == "directory" or (about["size"] == 0 and _is_bucket(system)))]


def _remote_files(url: str, has_classes: bool) -> list[File]:
    system, path = reach(url)
    found = {}  # Each file's class, by its path.
    with remote_errors(url):
        tops = _remote_tops(system, path)
        for top, is_folder in tops:
            keys = list(paths_below(system, top)) if is_folder else [top]
            if keys == [path]:
                return [File(Path(without_secrets(path)), url=url)]
            names = [PurePosixPath(key).relative_to(top).parts for key in keys if key[-1] != "/"]
            for parts in [] if is_marker(top) else _data_names(names, has_classes):
                found["/".join([top.rstrip("/"), *parts])] = parts[0] if parts[1:] else ""
    folders = {str(parent) for key in found for parent in PurePosixPath(key).parents}
    # A path lacks the URL's host and user, where its file system has those.
    start, has_path, _ = url.rpartition(path.rstrip("/"))
    files = []
    for key, folder in sorted(found.items()):
        address = start + key if has_path else system.unstrip_protocol(key)
        name = without_secrets(key) if is_web(key) else key
        if key not in folders:
            files.append(File(Path(name), folder=folder, url=address))
    return files


def find_files(name: str | os.PathLike[str], has_classes: bool = False) -> list[File]:
    """The files of a path, folder, glob, archive or URL.

    `corpus.zip/train.txt` names a part of an archive.
    """
    path = Path(re.sub("^file:/+", "/", str(name))).expanduser()
    if str(name) == "-":
        return [File(path)]
    archive = next((parent for parent in path.parents if is_archive(parent)), None)
    if url := as_url(name):
        files = retrying(lambda: _remote_files(url, has_classes))
        name = without_secrets(url)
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
