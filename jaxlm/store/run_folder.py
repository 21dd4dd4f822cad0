"""The run folder's plain files: its lock, config and result. Nothing here imports JAX."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.loading import FILE, flatten, origins
from jaxlm.config.resolving import StoredConfig
from jaxlm.config.storing import IMPORTED, PUBLISHED, READING_KEYS, fixed_keys, to_stored
from jaxlm.errors import FileError, UsageError, log
from jaxlm.files import (
    COPY_AGAIN,
    cache_folder,
    checksum,
    files_in,
    in_the_way,
    read_json,
    seal,
    write_json,
)
from jaxlm.store import migrate

FORMAT_VERSION = 3
CHECKPOINT_NAME = re.compile(r"step-\d{9,}(-validated)?")
# The keys of config.json that are not settings.
_HEADING = ("format_version", "data_fingerprint", "files", "origins")
_WEIGHTS_ALONE = "weights_alone"  # Nor is this, which a run has if it cannot be resumed.
_WRITTEN_IN_TRAINING = ("metrics.jsonl", "result.json", "checkpoints", "train.log", "tensorboard")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.result = self.path / "result.json"

    @property
    def used(self) -> bool:
        """Whether any training would be lost by starting again."""
        manifests = self.path.glob("checkpoints/*/manifest.json")
        return any(CHECKPOINT_NAME.fullmatch(path.parent.name) for path in manifests)

    @property
    def fingerprint(self) -> str:
        """That of the training data, followed by that of the validation data."""
        return self._read()["data_fingerprint"]

    @property
    def imported(self) -> bool:
        return self.fingerprint == IMPORTED

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however it ends."""
        import filelock  # Reading a run needs no lock, and starts sooner.

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(
                f"another process is training in {self.path}; "
                "wait for it, or pass another --workdir"
            ) from None
        except OSError as error:
            raise FileError(
                self.path, f"cannot be written to ({error.strerror}); pass another --workdir"
            ) from None
        with held:
            yield

    def _read(self) -> dict[str, Any]:
        if not self.config.is_file():
            raise FileError(
                self.path,
                "is not a run folder (it has no config.json); give the one that training named",
            )
        try:
            stored = json.loads(self.config.read_bytes())
            is_newer = stored["format_version"] > FORMAT_VERSION
            is_ours = is_newer or {"data_fingerprint", "task", "data"} <= stored.keys()
        except (ValueError, KeyError, TypeError):
            is_ours = False
        if not is_ours:
            raise FileError(
                self.config, "is damaged, or was not written by jaxlm; use another folder"
            )
        if is_newer:
            raise FileError(
                self.path,
                f"has format {stored['format_version']}, from a newer jaxlm; upgrade to use it",
            )
        return migrate.run_record(stored, self.path)

    def read_config(self) -> dict[str, Any]:
        stored = self._read().items()
        return {key: value for key, value in stored if key not in (*_HEADING, _WEIGHTS_ALONE)}

    def mark_as_weights_alone(self) -> None:
        marks = {"format_version": FORMAT_VERSION, _WEIGHTS_ALONE: True}
        write_json(self.config, self._read() | marks)

    def as_stored(self) -> StoredConfig:
        """Its values, and who set each one that is not as the config file had it."""
        values = flatten(self.read_config())
        return StoredConfig(self.path, values, self._read()["origins"], self.imported)

    @property
    def checksums(self) -> dict[str, str | None]:
        """Of each file that the task saved."""
        return self._read()["files"]

    def check_files(self) -> None:
        """Refuse a run whose vocabulary, or any other file that its task saved, has changed."""
        stored = self._read()
        migrate.check_saved_files(stored, self.path)
        for name, wanted in stored["files"].items():
            if checksum(self.path / name) != wanted:
                raise FileError(self.path / name, f"is missing, damaged or changed; {COPY_AGAIN}")

    def start(self, config: ConfigDict, fingerprint: str, save: Callable[[Path], None]) -> None:
        """Begin a run. `save` fills a folder with what loading needs besides config and weights."""
        replaceable = self._read()["files"] if self.config.exists() else {}
        inside = files_in(self.path).values() if replaceable else ()
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.path) as draft:
            save(Path(draft))
            files = seal(Path(draft))
            for name in sorted(files.keys() - replaceable.keys()):
                if os.path.lexists(self.path / name):
                    raise in_the_way(self.path / name, "pass another --workdir")
            # From a start that reached no checkpoint.
            for name, old_checksum in replaceable.items():
                path = self.path / name
                if name not in files and path in inside and checksum(path) == old_checksum:
                    path.unlink()
            self._write_config(config, fingerprint, files)
            for name in files:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                Path(draft, name).replace(self.path / name)

    def resume(self, config: ConfigDict) -> None:
        """Record the settings that may change from one start to the next."""
        self._write_config(config, self.fingerprint, self._read()["files"])

    def _write_config(self, config: ConfigDict, fingerprint: str, files: dict[str, Any]) -> None:
        set_by = {key: origin for key, origin in origins(config).items() if origin != FILE}
        heading = dict(zip(_HEADING, (FORMAT_VERSION, fingerprint, files, set_by), strict=True))
        stored = to_stored(config)
        if fingerprint == IMPORTED:
            stored["data"]["train"] = IMPORTED
        write_json(self.config, heading | stored)

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every whole line, so this is safe while the run is training."""
        content = self.metrics.read_bytes() if self.metrics.exists() else b""
        lines = content.split(b"\n")[:-1]
        records = []
        for line in lines:
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
        steps = (self.read_result() or {}).get("steps")
        ends = [(record["step"], record["split"]) for record in records[-1:]]
        if len(records) < len(lines) or (steps and ends != [(steps, "valid")]):
            log.warning(
                f"Warning: {self.metrics} is damaged or cut short, so the curves have gaps."
            )
        return records

    def read_result(self) -> dict[str, Any] | None:
        if not self.result.exists():
            return None
        return read_json(self.result, "run the training command again to write it")

    def check_config(self, config: ConfigDict) -> None:
        """Refuse a folder that holds someone else's files, or a run with other settings."""
        if not self.config.exists():
            for name in _WRITTEN_IN_TRAINING:
                if os.path.lexists(self.path / name):
                    raise FileError(
                        self.path, f"is not a run folder, yet holds {name}; pass another --workdir"
                    )
            return
        if self.imported or self._read().get(_WEIGHTS_ALONE):
            how = "imported" if self.imported else "saved from Python"
            advice = f"pass a new --workdir, and --config.train.init_from={self.path}"
            raise FileError(self.path, f"was {how}; {advice}")
        old = fixed_keys(self.read_config())
        changes = [
            f"{key} ({old[key]} there, {value} here)"
            for key, value in fixed_keys(to_stored(config)).items()
            if key not in READING_KEYS and old.get(key, value) != value
        ]
        if changes and self.used:
            raise FileError(
                self.path,
                f"holds a run with other settings: {', '.join(changes)}; "
                "put them back to resume it, or pass a new --workdir",
            )

    def check_data(self, fingerprint: str) -> None:
        if self.used and self.fingerprint != fingerprint:
            raise UsageError(
                f"the training or validation data has changed since {self.path} was started; put "
                "it back to resume, or pass a new --workdir (with "
                f"--config.train.init_from={self.path} to keep what was learnt)"
            )


def start_folder(init_from: str) -> Path:
    """The run folder that `train.init_from` stands for. A published model's is in the cache."""
    if init_from.startswith(PUBLISHED):
        return cache_folder("published") / init_from.replace(":", "-")
    return Path(init_from).expanduser()
