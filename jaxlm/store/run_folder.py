"""The run folder's plain files: its lock, config and result. Nothing here imports JAX."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxlm.config.storing import IMPORTED, PUBLISHED, fixed_keys
from jaxlm.errors import FileError, UsageError
from jaxlm.files import cache_folder, write_json

FORMAT_VERSION = 1
_OURS = ["config.json", "metrics.jsonl", "result.json", "checkpoints", "vocabulary.json", "tokenizer.model"]
_OURS += ["labels.json", "counts.json", "pairs.json", "tokenizer.json", "teacher.json", "ngrams.safetensors"]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.metrics = self.path / "metrics.jsonl"
        self.result = self.path / "result.json"

    @property
    def used(self) -> bool:
        """Whether any training would be lost by starting again."""
        return any(self.path.glob("checkpoints/step-*/manifest.json"))

    @property
    def imported(self) -> bool:
        return self._read()["data_fingerprint"] == IMPORTED

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however it ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(
                f"another process is training in {self.path}; wait for it, or pass another --workdir"
            ) from None
        except OSError as error:
            raise FileError(self.path, f"cannot be written to ({error.strerror}); pass another --workdir") from None
        with held:
            yield

    def _read(self) -> dict[str, Any]:
        file = self.path / "config.json"
        if not file.is_file():
            raise FileError(self.path, "is not a run folder (it has no config.json); give the one that training named")
        try:
            stored = json.loads(file.read_bytes())
            newer = stored["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise FileError(file, "is damaged, or was not written by jaxlm; use another folder") from None
        if newer:
            raise FileError(self.path, f"has format {stored['format_version']}, from a newer jaxlm; upgrade to use it")
        return stored

    def read_config(self) -> dict[str, Any]:
        return {key: value for key, value in self._read().items() if key not in ("format_version", "data_fingerprint")}

    def write_config(self, config: dict[str, Any], fingerprint: str) -> None:
        heading = {"format_version": FORMAT_VERSION, "data_fingerprint": fingerprint}
        write_json(self.path / "config.json", heading | config)

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every whole line, so this is safe while the run is training."""
        lines = self.metrics.read_text().split("\n")[:-1] if self.metrics.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise FileError(self.metrics, f"is damaged ({error}); remove the broken line") from None

    def read_result(self) -> dict[str, Any] | None:
        return json.loads(self.result.read_bytes()) if self.result.exists() else None

    def check_config(self, config: dict[str, Any]) -> None:
        """Refuse a folder that holds someone else's files, or a run with other settings."""
        if taken := [name for name in _OURS if (self.path / name).exists()]:
            if "config.json" not in taken:
                raise FileError(self.path, f"is not a run folder, yet holds {taken[0]}; pass another --workdir")
            if self.imported:
                raise FileError(
                    self.path, f"was imported; pass a new --workdir, and --config.train.init_from={self.path}"
                )
            old, new = fixed_keys(self.read_config()), fixed_keys(config)
            changes = [f"{k} ({old[k]} there, {new[k]} here)" for k in new if old.get(k, new[k]) != new[k]]
            if changes and self.used:
                raise FileError(
                    self.path,
                    f"holds a run with other settings: {', '.join(changes)}; "
                    "put them back to resume it, or pass a new --workdir",
                )

    def check_data(self, fingerprint: str) -> None:
        if self.used and self._read()["data_fingerprint"] != fingerprint:
            raise UsageError(
                f"the training or validation data has changed since {self.path} was started; put it back to resume, "
                f"or pass a new --workdir (with --config.train.init_from={self.path} to keep what was learnt)"
            )


def start_folder(init_from: str) -> Path:
    """The run folder that `train.init_from` stands for. A published model's is in the cache."""
    published = init_from.startswith(PUBLISHED)
    return cache_folder("published") / init_from.replace(":", "-") if published else Path(init_from).expanduser()
