"""Writing any task's portable export, and opening one. Nothing here imports JAX."""

import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.loading import flatten, get_config
from jaxlm.config.storing import CODE, from_stored, names_code, own_code, to_stored, without_paths
from jaxlm.errors import FileError, UsageError, log
from jaxlm.files import files_in, write_json
from jaxlm.onnx.portable import (
    CARD,
    MANIFEST,
    SETTINGS,
    draft_of,
    needed_files,
    read_settings,
    runtime,
    write_manifest,
)
from jaxlm.store import migrate
from jaxlm.tasks.common.model_card import model_card
from jaxlm.tasks.common.pickling import Origin
from jaxlm.tasks.table import PORTABLE
from jaxlm.text.tokenizers.table import find_tokenizer

COMPARED_LINES = 5000  # The most validation lines on which an export is compared with its run.
_A_TEACHER = "<left out>"  # A name on the Hub cannot be told from a folder's.


def open_portable(folder: Path) -> Any:
    """No code is ever taken from the folder."""
    settings = read_settings(folder)
    if names_code(settings["config"]):
        raise FileError(
            folder / SETTINGS, "names Python code, which no export does; export it again"
        )
    task = settings["config"]["task"]
    if task not in PORTABLE:
        raise FileError(
            folder, f"holds a model of the task {task}, from a newer jaxlm; upgrade to use it"
        )
    config = from_stored(migrate.config(settings["config"]), folder, False)
    model = pkgutil.resolve_name(PORTABLE[task])(config, folder, settings)
    heading = {MANIFEST: (folder / MANIFEST).read_bytes()}
    model._came_from(Origin(folder.absolute(), heading, needed_files(folder), _reopened))
    return model


def open_other(folder: str | os.PathLike[str]) -> Any:
    """A second model for a method, as `jaxlm.load` opens it."""
    return pkgutil.resolve_name("jaxlm:load")(folder)


def _reopened(folder: Path, weights: None) -> Any:
    return open_portable(folder)


def wants_portable(format: str | None, int8: bool) -> bool:
    if int8 and format != "portable":
        raise UsageError("--int8 is only for a portable export; add --format=portable")
    return format == "portable"


def _shareable(config: ConfigDict) -> dict[str, Any]:
    """With nothing that names this machine's files, modules or hosts.

    A key that a user's config file added may hold anything, so only the task's own are kept.
    """
    stored = flatten(without_paths(to_stored(config)))
    own_keys = flatten(get_config(config.task))
    shared: dict[str, Any] = {}
    for key, value in stored.items():
        if key not in own_keys:
            continue
        if key == "parallel.coordinator" or str(value).startswith(CODE):
            value = None
        elif value and key.endswith("tokenizer") and key.startswith("data."):
            value = find_tokenizer(value).name
        elif value and key == "train.teacher":
            value = _A_TEACHER
        section, _, name = key.rpartition(".")
        (shared.setdefault(section, {}) if section else shared)[name] = value
    return shared


def export_portable(
    out: str | Path,
    config: ConfigDict,
    int8: bool,
    write: Callable[[Path], dict[str, Any]],
    kind: Callable[[ConfigDict, Path, dict[str, Any]], Any],
    compare: Callable[[Any], str],
    result: dict[str, Any],
) -> list[Path]:
    """Returns the files.

    `write` fills a folder and gives its settings, which `kind` opens, for `compare` to judge.
    The model card has the figures of `result`.
    """
    for key, code in own_code(config).items():
        raise UsageError(
            f"{key} is {code.__name__}, which is Python code of your own, "
            "and a portable model holds no code; use the run folder itself"
        )
    runtime()
    folder = Path(out).expanduser()
    with draft_of(folder) as draft:
        write_json(draft / SETTINGS, {"int8": int8, **write(draft), "config": _shareable(config)})
        write_manifest(draft)
        exported = kind(config, draft, read_settings(draft))
        card = model_card(config.task, result, getattr(exported, "labels", ()))
        (draft / CARD).write_text(card, encoding="utf-8")
        write_manifest(draft)
        try:
            verdict = compare(exported)
        except UsageError as error:
            verdict = (
                f"It was not compared with the run, whose validation text cannot be read: {error}"
            )
    files = list(files_in(folder).values())
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    log.warning(
        f"{folder} takes {megabytes:,.2f} MB in {'int8' if int8 else 'float32'}. {verdict}."
    )
    return files
