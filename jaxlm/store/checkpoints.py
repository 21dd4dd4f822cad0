"""Checkpoints that are whole or absent.

Orbax writes the arrays in the background. Then a manifest is added, with the run's progress and a checksum of every
file, and only that makes the folder a checkpoint. Older ones are deleted last. Weights that are the best so far are
written as safetensors too, which load more quickly.
"""

import functools
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxlm.errors import JaxlmError, UsageError, first_line, log
from jaxlm.files import sync_and_hash, write_json
from jaxlm.store.progress import Progress, State, Tree, Validation

_MANIFEST = "manifest.json"
_QUICK_WEIGHTS = "weights.safetensors"


def _is_not_a_failed_save(record: logging.LogRecord) -> bool:
    """A failed save is reported in one line. Orbax would also log it."""
    return not (record.exc_info and "orbax" in record.pathname)


class Damaged(Exception):
    """A checkpoint fails its checksums."""

    pass


def checkpoint_name(step: int, validated: bool) -> str:
    """Names sort in the order in which they are written."""
    return f"step-{step:09d}" + ("-validated" if validated else "")


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _flattened(weights: Tree) -> dict[str, np.ndarray] | None:
    """By their paths. A task of the user's own may have weights that would not come back from these as they were."""
    flat = {}
    for path, leaf in jax.tree.leaves_with_path(weights):
        flat[jax.tree_util.keystr(path, simple=True, separator="/")] = np.asarray(leaf, order="C")
    alike = len({jax.tree.structure(tree) for tree in (weights, _nested(flat))}) == 1
    return flat if alike and all(leaf.dtype.kind in "biuf" for leaf in flat.values()) else None


def _nested(flat: dict[str, np.ndarray]) -> Tree:
    weights: dict[str, Any] = {}
    for path, leaf in flat.items():
        *groups, name = path.split("/")
        functools.reduce(lambda at, group: at.setdefault(group, {}), groups, weights)[name] = leaf
    return weights


def _besides_weights(state: State, carry: Tree) -> dict[str, Tree]:
    return {"params": None if state.average is None else state.params, "optimizer": state.optimizer, "carry": carry}


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run.resolve() / "checkpoints"
        self._background = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def names(self) -> list[str]:
        """Newest first."""
        return sorted((path.parent.name for path in self.folder.glob(f"step-*/{_MANIFEST}")), reverse=True)

    def save(self, name: str, state: State, carry: Tree, progress: Progress) -> None:
        """Start writing host arrays. Every host calls this."""
        from jaxlm.store import orbax_files

        self.wait()
        logging.getLogger("absl").addFilter(_is_not_a_failed_save)
        stored = progress.to_json()
        rest = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(_besides_weights(state, carry))) if leaf.size}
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

    def wait(self, block: bool = True) -> None:
        """Return once the last save is on disk, or raise if it failed. Without `block`, only look for a failure."""
        if self._saving is not None and (block or self._saving.done()):
            saving, self._saving = self._saving, None
            try:
                saving.result()
                logging.getLogger("absl").removeFilter(_is_not_a_failed_save)
            except Exception as error:
                raise self._not_saved(error) from error

    def _not_saved(self, error: Exception) -> JaxlmError:
        system = re.search(
            r"(?:OS error |Errno |os_error_code=')(\d+)", str(error)
        )  # As TensorStore's versions word it.
        reason = os.strerror(int(system[1])) if system else first_line(error)[:200]
        return JaxlmError(
            f"a checkpoint could not be written to {self.folder} ({reason}). The earlier ones are whole: "
            "make room on the disk, and run the same command again"
        )

    def _commit(self, name: str, progress: dict[str, Any]) -> None:
        folder = self.folder / name
        files = {p.relative_to(folder).as_posix(): sync_and_hash(p) for p in sorted(folder.rglob("*")) if p.is_file()}
        content = {"files": files, "progress": progress}
        write_json(folder / _MANIFEST, {"checksum": _digest(content), **content})
        names = self.names()
        keep = set(names[:2])
        for recent in names[:2]:
            try:
                keep |= self.progress(recent, verify=None).checkpoints_in_use()
            except Damaged:
                return
        for old in set(names) - keep:
            (self.folder / old / _MANIFEST).unlink()
            shutil.rmtree(self.folder / old)

    def progress(self, name: str, verify: str | None = "") -> Progress:
        """Read a manifest, and check the files whose paths start with `verify`."""
        try:
            content = json.loads((self.folder / name / _MANIFEST).read_bytes())
            if content.pop("checksum") != _digest(content):
                raise Damaged(f"{_MANIFEST} fails its checksum")
            for file, checksum in content["files"].items():
                if verify is not None and file.startswith(verify):
                    with (self.folder / name / file).open("rb") as opened:
                        if hashlib.file_digest(opened, "sha256").hexdigest() != checksum:
                            raise Damaged(f"{file} fails its checksum")
        except (FileNotFoundError, ValueError, KeyError, AttributeError) as error:
            raise Damaged("a file is missing or cut short") from error
        return Progress.from_json(content["progress"])

    def _whole(self, names: list[str], verify: str | None) -> Iterator[tuple[str, Progress]]:
        for name in names:
            try:
                yield name, self.progress(name, verify)
            except Damaged as damage:
                log.warning(f"Warning: checkpoint {self.folder / name} is damaged ({damage}); falling back.")

    def latest(self) -> tuple[str, Progress]:
        """The newest whole checkpoint, or an empty name and the start of a run."""
        return next(self._whole(self.names(), ""), ("", Progress()))

    def clear_after(self, latest: str) -> None:
        """Delete what was never finished, and set aside the damaged checkpoints that will now be written again."""
        names = self.names()
        for path in self.folder.glob("step-*"):
            if path.name not in names:
                shutil.rmtree(path)
            elif path.name > latest:
                aside = path.with_name(f"damaged-{path.name}")
                shutil.rmtree(aside, ignore_errors=True)
                path.rename(aside)

    def best(self, group: str | None = None) -> tuple[Tree, Validation | None]:
        """The weights of the best whole checkpoint, or of the newest if none was validated."""
        names = self.names()
        _, progress = next(self._whole(names, None), ("", Progress()))
        ranked = {v.checkpoint: v for v in progress.ranking(group) if v.checkpoint in names}
        for name, _ in self._whole([*ranked, *(name for name in names if name not in ranked)], "weights"):
            return self._read(name, "weights"), ranked.get(name)
        raise UsageError(f"{self.folder.parent} has no whole checkpoint; run its training command again to make one")

    def restore(self, name: str, state: State, carry: Tree) -> tuple[State, Tree]:
        """Read arrays of the same form as the given ones, which may be shapes alone."""
        if not any(self._whole([name], "")):
            raise UsageError(f"training cannot go on from {self.folder / name}; start a new run with train.init_from")
        weights = self._read(name, "weights")
        blanks, form = jax.tree.flatten(_besides_weights(state, carry))
        stored = self._read(name, "rest") if any(blank.size for blank in blanks) else {}
        leaves = [stored[str(i)] if x.size else np.zeros(x.shape, x.dtype) for i, x in enumerate(blanks)]
        rest = jax.tree.unflatten(form, leaves)
        if state.average is None:
            return State(weights, rest["optimizer"], None), rest["carry"]
        return State(rest["params"], rest["optimizer"], weights), rest["carry"]

    def _read(self, name: str, item: str) -> Tree:
        if item == "weights" and (quick := self.folder / name / _QUICK_WEIGHTS).exists():
            return _nested(safetensors.numpy.load_file(quick))
        from jaxlm.store import orbax_files

        return orbax_files.read(self.folder / name / item)
