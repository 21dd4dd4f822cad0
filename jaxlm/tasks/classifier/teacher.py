"""A pretrained sentence encoder. Only its weights and settings are read: no code of its own is run."""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy
from tqdm import tqdm

from jaxlm.downloads import hub_folder
from jaxlm.errors import FileError, UsageError, need_extra
from jaxlm.files import cache_folder, write_atomically, write_json
from jaxlm.formats.onnx_bert import MODEL_TYPES, bert_graph, first_position
from jaxlm.formats.portable import runtime
from jaxlm.kernels.policy import cores
from jaxlm.text.tokenizers.hugging_face import HuggingFace

FILE = "teacher.json"
_NEEDED, _POOLING = ("config.json", "tokenizer.json", "model.safetensors"), "1_Pooling/config.json"
_MOST_TOKENS, _BATCH_TOKENS = 256, 512


class Teacher:
    def __init__(self, name: str, resumed: Path | None) -> None:
        """A resumed run gets the revision that it began with."""
        need_extra("hub", "train.teacher", "onnx", "onnxruntime", "tokenizers")
        began = json.loads((resumed / FILE).read_bytes()) if resumed else {}
        wanted = f"{name.partition('@')[0]}@{began['revision']}" if began.get("revision") else name
        self.folder = hub_folder("train.teacher", wanted, [*_NEEDED, _POOLING])
        if missing := [file for file in _NEEDED if not (self.folder / file).is_file()]:
            raise FileError(name, f"has no {missing[0]}; name an encoder like sentence-transformers/all-MiniLM-L6-v2")
        self.config, self.tokenizer = self._settings("config.json"), HuggingFace.load(self.folder)
        if self.config.get("model_type") not in MODEL_TYPES or self.config.get("hidden_act") != "gelu":
            raise FileError(
                name, f"is a {self.config.get('model_type')}; give one of {', '.join(MODEL_TYPES)}, with GELU"
            )
        self.first_token = (self.folder / _POOLING).exists() and self._settings(_POOLING).get("pooling_mode_cls_token")
        with (self.folder / "model.safetensors").open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
        revision = None if Path(name).expanduser().is_dir() else self.folder.name
        self.about = {"name": name, "revision": revision, "weights_sha256": checksum}
        if began and began["weights_sha256"] != checksum:
            raise UsageError(f"{name} has changed since this run began; put it back, or start a new run")

    def _settings(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / file).read_bytes()))
        except (ValueError, TypeError):
            raise FileError(self.folder / file, "is damaged; download the model again") from None

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, self.about)

    @functools.cached_property
    def _session(self) -> Any:
        onnxruntime, file = runtime(), self.folder / "model.safetensors"
        try:
            stored = safetensors.numpy.load_file(file).items()
            weights = {key.removeprefix("bert.").removeprefix("roberta."): x.astype(np.float32) for key, x in stored}
            graph = bert_graph(weights, self.config)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise FileError(file, f"is damaged, or does not fit its config ({error}); download it again") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def vectors(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """A unit vector for each line of the teacher's own ids. They are computed once, and then cached."""
        lengths = np.array([len(line) for line in lines])
        digest = hashlib.sha256(json.dumps([self.about["weights_sha256"], self.config, self.first_token]).encode())
        digest.update(self.tokenizer.content + lengths.tobytes() + np.concatenate(lines).tobytes())
        entry = cache_folder("teacher-v1") / f"{digest.hexdigest()[:32]}.npz"
        with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(entry) as cached:
            return cached["vectors"].astype(np.float32)
        vectors = self._run(lines, lengths).astype(np.float16)
        np.savez(content := io.BytesIO(), vectors=vectors)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            write_atomically(entry, content.getvalue())
        return vectors.astype(np.float32)

    def _run(self, lines: Sequence[np.ndarray], lengths: np.ndarray) -> np.ndarray:
        """Lines of one length go together, so nothing is padded."""
        frame, vectors = self.tokenizer.encode("", framed=True), np.zeros((len(lines), self.config["hidden_size"]))
        room = min(_MOST_TOKENS, self.config["max_position_embeddings"] - first_position(self.config)) - len(frame)
        lengths = np.minimum(lengths, room)
        with tqdm(desc="Running the teacher", total=len(lines), unit=" texts", leave=False, disable=None) as bar:
            for length, group in itertools.groupby(np.argsort(lengths, kind="stable").tolist(), lengths.__getitem__):
                while chosen := list(itertools.islice(group, _BATCH_TOKENS // (length + 2) or 1)):
                    ids = np.array([[*frame[:1], *lines[index][:length], *frame[1:]] for index in chosen], np.int64)
                    (features,) = self._session.run(None, {"ids": ids, "positions": np.arange(ids.shape[1])})
                    vectors[chosen] = features[:, 0] if self.first_token else features.mean(axis=1)
                    bar.update(len(chosen))
        return unit(vectors)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
