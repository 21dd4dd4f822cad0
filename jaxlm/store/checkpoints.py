"""Checkpoints that are whole or absent.

Orbax writes the arrays in the background. Then a manifest is added, with the run's progress and a
checksum of every file, and only that makes the folder a checkpoint. Older ones are deleted last.
Weights that are the best so far are written as safetensors too, which load more quickly.
Reading weights imports no JAX.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import re
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxlm.errors import FileError, JaxlmError, UsageError, first_line, log
from jaxlm.files import checksum, seal, write_json
from jaxlm.store import migrate
from jaxlm.store.progress import Metrics, Progress, State, Tree, Validation
from jaxlm.store.run_folder import CHECKPOINT_NAME
from jaxlm.store.weights import flattened, nested, read_plain

_MANIFEST = "manifest.json"
_QUICK_WEIGHTS = "weights.safetensors"
_BEING_WRITTEN = re.compile(rf"{CHECKPOINT_NAME.pattern}(\.orbax-checkpoint-tmp[-\d]*)?")


def _is_not_a_failed_save(record: logging.LogRecord) -> bool:
    """A failed save is reported in one line. Orbax would also log it."""
    return not (record.exc_info and "orbax" in record.pathname)


class Damaged(Exception):
    """A checkpoint's file, which is the only argument, fails its checksum."""


def checkpoint_name(step: int, validated: bool) -> str:
    """Names sort in the order in which they are written."""
    return f"step-{step:09d}" + ("-validated" if validated else "")


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _flattened(weights: Tree) -> dict[str, np.ndarray] | None:
    """By their paths.

    A task of the user's own may have weights that would not come back from these as they were.
    """
    import jax

    if not isinstance(weights, dict):
        return None
    flat = flattened(weights)
    are_plain = (
        isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" for leaf in flat.values()
    )
    forms = {jax.tree.structure(tree) for tree in (weights, nested(flat))}
    if not all(are_plain) or len(forms) > 1:
        return None
    return {path: np.asarray(leaf, order="C") for path, leaf in flat.items()}


def _besides_weights(state: State, carry: Tree) -> dict[str, Tree]:
    return {
        "params": None if state.average is None else state.params,
        "optimizer": state.optimizer,
        "carry": carry,
    }


def _refusal(damaged: Path, name: str) -> FileError:
    advice = f"copy the run again, or move {name} away to use the next best checkpoint"
    return FileError(damaged, f"is damaged; {advice}")


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run.resolve() / "checkpoints"
        self._background = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def names(self) -> list[str]:
        """Newest first. A folder that the user has put here under another name is never touched."""
        found = (path.parent.name for path in self.folder.glob(f"*/{_MANIFEST}"))
        return sorted(filter(CHECKPOINT_NAME.fullmatch, found), reverse=True)

    def save(self, name: str, state: State, carry: Tree, progress: Progress) -> None:
        """Start writing host arrays. Every host calls this."""
        import jax

        from jaxlm.store import orbax_files

        self.wait()
        logging.getLogger("absl").addFilter(_is_not_a_failed_save)
        stored = dataclasses.asdict(progress)
        leaves = jax.tree.leaves(_besides_weights(state, carry))
        rest = {str(i): leaf for i, leaf in enumerate(leaves) if leaf.size}
        items = {"weights": state.weights} | ({"rest": rest} if rest else {})
        items = jax.tree.map(np.asarray, items)
        is_best = any(validation.checkpoint == name for validation in progress.ranking()[:1])

        def finish() -> None:
            writer.close()
            if jax.process_index() == 0:
                if is_best and (flat := _flattened(items["weights"])):
                    (self.folder / name / _QUICK_WEIGHTS).write_bytes(safetensors.numpy.save(flat))
                self._commit(name, stored)

        try:
            writer = orbax_files.start_writing(self.folder / name, items)
        except Exception as error:
            raise self._not_saved(error) from error
        self._saving = self._background.submit(finish)

    def save_untrained(self, weights: Tree, validation: Metrics, seconds: float = 0.0) -> Progress:
        """The only checkpoint of a run that takes no steps. One with no weights needs no JAX."""
        name = checkpoint_name(0, validated=True)
        progress = Progress(validations=[Validation("train", name, 0, validation)], seconds=seconds)
        if weights:
            self.save(name, State(weights, (), None), (), progress)
            self.wait()
        else:
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            self._commit(name, dataclasses.asdict(progress))
        return progress

    def wait(self, block: bool = True) -> None:
        """Return once the last save is on disk, or raise if it failed.

        Without `block`, only look for a failure.
        """
        if self._saving is not None and (block or self._saving.done()):
            saving = self._saving
            self._saving = None
            try:
                saving.result()
                logging.getLogger("absl").removeFilter(_is_not_a_failed_save)
            except Exception as error:
                raise self._not_saved(error) from error

    def _not_saved(self, error: Exception) -> JaxlmError:
        # As TensorStore's versions word it.
        system = re.search(r"(?:OS error |Errno |os_error_code=')(\d+)", str(error))
        reason = os.strerror(int(system[1])) if system else first_line(error)[:200]
        return JaxlmError(
            f"a checkpoint could not be written to {self.folder} ({reason}). "
            "The earlier ones are intact: make room on the disk, and run the same command again"
        )

    def _commit(self, name: str, progress: dict[str, Any]) -> None:
        folder = self.folder / name
        content = {"files": seal(folder), "progress": progress}
        write_json(folder / _MANIFEST, {"checksum": _digest(content), **content})
        names = self.names()
        keep = set(names[:2])
        for recent in names[:2]:
            try:
                keep |= self.progress(recent).checkpoints_in_use()
            except Damaged:
                return
        for old in set(names) - keep:
            (self.folder / old / _MANIFEST).unlink()
            shutil.rmtree(self.folder / old)

    def _manifest(self, name: str) -> dict[str, Any]:
        path = self.folder / name / _MANIFEST
        try:
            content = json.loads(path.read_bytes())
            if content.pop("checksum") == _digest(content):
                return content
        except (FileNotFoundError, ValueError, KeyError, AttributeError):
            pass
        raise Damaged(path)

    def progress(self, name: str) -> Progress:
        return Progress.from_json(migrate.progress(self._manifest(name)["progress"]))

    def _damaged_file(self, name: str, beginning: str = "") -> Path | None:
        """The first that fails its checksum, of a checkpoint's files whose paths begin so."""
        try:
            checksums = self._manifest(name)["files"]
        except Damaged as damage:
            return damage.args[0]
        for file, wanted in checksums.items():
            path = self.folder / name / file
            if file.startswith(beginning) and checksum(path) != wanted:
                return path
        return None

    def any_whole(self) -> bool:
        return any(self._damaged_file(name) is None for name in self.names())

    def recover(self) -> None:
        """Leave the newest checkpoint whole, and the others with their weights, by setting any
        aside.

        What was never finished is deleted.
        """
        has_whole = False
        for name in self.names():
            damaged = self._lost_weights(name) if has_whole else self._damaged_file(name)
            if damaged is None:
                has_whole = True
            else:
                aside = self._set_aside(name)
                log.warning(
                    "Warning: "
                    f"{damaged} is damaged, so its checkpoint is set aside as {aside.name}."
                )
        finished = self.names()
        for path in self.folder.glob("step-*"):
            if _BEING_WRITTEN.fullmatch(path.name) and path.name not in finished:
                shutil.rmtree(path)

    def newest_progress(self) -> Progress:
        names = self.names()
        return self.progress(names[0]) if names else Progress()

    def _set_aside(self, name: str) -> Path:
        aside = self.folder / f"damaged-{name}"
        while aside.exists():
            aside = aside.with_name(f"damaged-{aside.name}")
        return (self.folder / name).rename(aside)

    def _has_quick_weights(self, name: str) -> bool:
        listed = self._manifest(name)["files"].get(_QUICK_WEIGHTS)
        return listed is not None and checksum(self.folder / name / _QUICK_WEIGHTS) == listed

    def _lost_weights(self, name: str) -> Path | None:
        """A damaged file, unless one of the two copies of the weights is whole."""
        try:
            return None if self._has_quick_weights(name) else self._damaged_file(name, "weights/")
        except Damaged as damage:
            return damage.args[0]

    def best(self, group: str | None = None) -> tuple[Tree, Validation | None]:
        """The weights of the best checkpoint, or of the newest if none was validated.

        If they are lost, another's would give other answers, so the user must choose that.
        """
        names = self.names()
        if not names:
            raise UsageError(
                f"{self.folder.parent} has no checkpoint; "
                "run its training command again to make one"
            )
        try:
            ranking = self.progress(names[0]).ranking(group)
        except Damaged as damage:
            raise _refusal(damage.args[0], names[0]) from None
        best = next((validation for validation in ranking if validation.checkpoint in names), None)
        if group and ranking and best is None:
            raise FileError(
                self.folder / ranking[0].checkpoint, "is gone; put it back, or start a new run"
            )
        name = best.checkpoint if best else names[0]
        if ranking and name != ranking[0].checkpoint:
            log.warning(
                "Warning: "
                f"{self.folder / ranking[0].checkpoint} is gone, so {name} stands in for it."
            )
        return self._weights(name), best

    def restore(self, name: str, state: State, carry: Tree) -> tuple[State, Tree]:
        """Read arrays of the same form as the given ones, which may be shapes alone."""
        import jax

        damaged = self._damaged_file(name)
        if damaged is not None:
            raise FileError(
                damaged, "is missing or damaged; start a new run, with this one as train.init_from"
            )
        weights = self._weights(name)
        blanks, form = jax.tree.flatten(_besides_weights(state, carry))
        stored = self._read(name, "rest") if any(blank.size for blank in blanks) else {}
        leaves = [
            stored[str(i)] if x.size else np.zeros(x.shape, x.dtype) for i, x in enumerate(blanks)
        ]
        rest = jax.tree.unflatten(form, leaves)
        if state.average is None:
            return State(weights, rest["optimizer"], None), rest["carry"]
        return State(rest["params"], rest["optimizer"], weights), rest["carry"]

    def _weights(self, name: str) -> Tree:
        with contextlib.suppress(Damaged):
            if not self._manifest(name)["files"]:
                return {}
            if self._has_quick_weights(name):
                return nested(safetensors.numpy.load_file(self.folder / name / _QUICK_WEIGHTS))
        damaged = self._damaged_file(name, "weights/")
        if damaged is not None:
            raise _refusal(damaged, name)
        return read_plain(self.folder / name / "weights") or self._read(name, "weights")

    def _read(self, name: str, item: str) -> Tree:
        from jaxlm.store import orbax_files

        return orbax_files.read(self.folder / name / item)
