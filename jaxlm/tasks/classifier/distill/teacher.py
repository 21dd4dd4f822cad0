"""A pretrained sentence encoder.

Only its weights and settings are read: no code of its own is run.
"""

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
from jaxlm.files import cache_folder, checksum, read_json, write_atomically, write_json
from jaxlm.kernels.policy import cores
from jaxlm.onnx.bert import MODEL_TYPES, bert_graph, first_position
from jaxlm.onnx.portable import runtime
from jaxlm.store import migrate
from jaxlm.tasks.classifier.distill import teacher_modules
from jaxlm.text.tokenizers.subwords import HuggingFace

FILE = "teacher.json"
_NEEDED = ("config.json", "tokenizer.json", "model.safetensors")
_MOST_TOKENS = 256
_BATCH_TOKENS = 512


def _usual_name(key: str) -> str:
    """The first BERT models have TensorFlow's names for their normalisation's weights."""
    name = key.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )


class Teacher:
    def __init__(self, name: str, resumed: Path | None) -> None:
        """A resumed run gets the revision that it began with."""
        need_extra("hub", "train.teacher", "onnx", "onnxruntime", "tokenizers")
        began = read_json(resumed / FILE) if resumed else {}
        wanted = f"{name.partition('@')[0]}@{began['revision']}" if began.get("revision") else name
        self.folder = hub_folder("train.teacher", wanted, _NEEDED, teacher_modules.FILES)
        missing = [file for file in _NEEDED if not (self.folder / file).is_file()]
        if missing:
            raise FileError(name, f"has no {missing[0]}; {teacher_modules.ADVICE}")
        self.config = teacher_modules.read_settings(self.folder / "config.json")
        self.tokenizer = HuggingFace.load(self.folder)
        if (
            self.config.get("model_type") not in MODEL_TYPES
            or self.config.get("hidden_act") != "gelu"
        ):
            raise FileError(
                name,
                f"is a {self.config.get('model_type')}; "
                f"give one of {', '.join(MODEL_TYPES)}, with GELU",
            )
        self.modules = teacher_modules.Modules(name, self.folder, self.tokenizer)
        revision = None if Path(name).expanduser().is_dir() else self.folder.name
        weights = checksum(self.folder / "model.safetensors")
        self.about = {
            "name": name,
            "revision": revision,
            "weights_sha256": weights,
            "steps": self.modules.described,
        }
        if began and began["weights_sha256"] != weights:
            raise UsageError(
                f"{name} has changed since this run began; put it back, or start a new run"
            )
        if began and migrate.teacher_record(began, self.folder)["steps"] != self.modules.described:
            raise UsageError(
                f"this run began without the pooling and other modules of {name}; start a new one"
            )

    @property
    def _room(self) -> int:
        """The most tokens in a text, with its prompt and its special tokens."""
        positions = self.config["max_position_embeddings"] - first_position(self.config)
        return min(_MOST_TOKENS, positions, self.modules.most_tokens)

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, self.about)

    @functools.cached_property
    def _session(self) -> Any:
        onnxruntime = runtime()
        file = self.folder / "model.safetensors"
        try:
            stored = safetensors.numpy.load_file(file).items()
            weights = {_usual_name(key): x.astype(np.float32) for key, x in stored}
            graph = bert_graph(weights, self.config)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise FileError(
                file, f"is damaged, or does not fit its config ({error}); download it again"
            ) from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def vectors(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """A unit vector for each line of the teacher's own ids.

        They are computed once, and then cached.
        """
        lengths = np.array([len(line) for line in lines])
        digest = hashlib.sha256(
            json.dumps(
                [self.about["weights_sha256"], self.config, self.about["steps"], self._room]
            ).encode()
        )
        digest.update(self.tokenizer.content + lengths.tobytes() + np.concatenate(lines).tobytes())
        entry = cache_folder("teacher-v1") / f"{digest.hexdigest()[:32]}.npz"
        with (
            contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
            np.load(entry) as cached,
        ):
            return cached["vectors"].astype(np.float32)
        vectors = self._run(lines, lengths).astype(np.float16)
        content = io.BytesIO()
        np.savez(content, vectors=vectors)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            write_atomically(entry, content.getvalue())
        return vectors.astype(np.float32)

    def _run(self, lines: Sequence[np.ndarray], lengths: np.ndarray) -> np.ndarray:
        """Lines of one length go together, so nothing is padded."""
        frame = self.tokenizer.encode("", framed=True)
        opening = [*frame[:1], *self.modules.prompt]
        lengths = np.minimum(lengths, self._room - len(frame) - len(self.modules.prompt))
        order = np.argsort(lengths, kind="stable")
        vectors = []
        with tqdm(
            desc="Running the teacher", total=len(lines), unit=" texts", leave=False, disable=None
        ) as bar:
            for length, group in itertools.groupby(order.tolist(), lengths.__getitem__):
                while chosen := list(itertools.islice(group, _BATCH_TOKENS // (length + 2) or 1)):
                    ids = np.array(
                        [[*opening, *lines[index][:length], *frame[1:]] for index in chosen],
                        np.int64,
                    )
                    (features,) = self._session.run(
                        None, {"ids": ids, "positions": np.arange(ids.shape[1])}
                    )
                    vectors.append(self.modules(features.astype(np.float64)))
                    bar.update(len(chosen))
        return np.concatenate(vectors)[np.argsort(order)]
