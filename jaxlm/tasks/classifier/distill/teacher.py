"""A pretrained sentence encoder.

Only its weights and settings are read: no code of its own is run.
"""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock
import numpy as np
import safetensors.numpy
from tqdm import tqdm

from jaxlm.backends.onnx.session import Session
from jaxlm.downloads import hub_folder
from jaxlm.errors import FileError, UsageError, need_extra
from jaxlm.files import cache_folder, checksum, read_json, write_atomically, write_json
from jaxlm.onnx.bert import MODEL_TYPES, MOST_TOKENS, bert_graph, first_position
from jaxlm.store import migrate
from jaxlm.tasks.classifier.distill import teacher_modules
from jaxlm.text.tokenizers.subwords import HuggingFace

FILE = "teacher.json"
_NEEDED = ("config.json", "tokenizer.json")
_WEIGHTS = "model.safetensors"
_GRAPH = "onnx/model.onnx"
_BATCH_TOKENS = 512

Encode = Callable[[np.ndarray], np.ndarray]  # From (texts, tokens) ids to their features.


class Teacher:
    def __init__(self, name: str, resumed: Path | None, int8: bool = True) -> None:
        """A resumed run gets the revision that it began with.

        `int8` speeds up an encoder that is built from its weights.
        """
        need_extra("hub", "train.teacher", "tokenizers")
        began = read_json(resumed / FILE) if resumed else {}
        wanted = f"{name.partition('@')[0]}@{began['revision']}" if began.get("revision") else name
        named = [*_NEEDED, *teacher_modules.SETTINGS]
        self.folder = hub_folder("train.teacher", wanted, named, teacher_modules.MODULE_FILES)
        missing = [file for file in _NEEDED if not (self.folder / file).is_file()]
        if missing:
            raise FileError(name, f"has no {missing[0]}; {teacher_modules.ADVICE}")
        revision = None if Path(name).expanduser().is_dir() else self.folder.name
        self.config = teacher_modules.read_settings(self.folder / "config.json")
        self.tokenizer = HuggingFace.load(self.folder)
        self._int8 = int8
        self._file = self._fetch(name, revision)
        self.modules = teacher_modules.Modules(name, self.folder, self.tokenizer)
        weights = checksum(self._file)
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

    def _fetch(self, name: str, revision: str | None) -> Path:
        """The weights, if the encoder can be built from them; or else its own ONNX graph."""
        kind = self.config.get("model_type")
        can_build = kind in MODEL_TYPES and self.config.get("hidden_act") == "gelu"
        files = [_WEIGHTS, _GRAPH] if can_build else [_GRAPH]
        pinned = f"{name.partition('@')[0]}@{revision}" if revision else name
        for file in files:
            if (hub_folder("train.teacher", pinned, [], [file]) / file).is_file():
                return self.folder / file
        hub_folder("train.teacher", pinned, files[:1])  # Offline, this names the cause.
        raise FileError(name, f"is a {kind} with no {' or '.join(files)}; {teacher_modules.ADVICE}")

    @property
    def _room(self) -> int:
        """The most tokens in a text, with its prompt and its special tokens."""
        positions = self.config.get("max_position_embeddings", math.inf)
        return min(MOST_TOKENS, positions - first_position(self.config), self.modules.most_tokens)

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, self.about)

    @functools.cached_property
    def _encode(self) -> Encode:
        return self._built() if self._file.name == _WEIGHTS else self._shipped()

    def _shipped(self) -> Encode:
        session = Session(self._file)
        others = session.inputs.keys() - {"input_ids", "attention_mask", "token_type_ids"}
        if others:
            raise FileError(self._file, f"needs the input {min(others)}; {teacher_modules.ADVICE}")

        def encode(ids: np.ndarray) -> np.ndarray:
            marks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            (features,) = session(session.outputs[:1], (), input_ids=ids, **marks)
            if features.shape[:-1] != ids.shape:
                raise FileError(self._file, f"gives no tokens' vectors; {teacher_modules.ADVICE}")
            return features

        return encode

    def _built(self) -> Encode:
        file = self._file
        try:
            graph = bert_graph(safetensors.numpy.load_file(file), self.config, self._int8)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise FileError(
                file, f"is damaged, or does not fit its config ({error}); download it again"
            ) from None
        session = Session(file, lambda: graph)
        return lambda ids: session(["features"], ids=ids, positions=np.arange(ids.shape[1]))[0]

    def vectors(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """A unit vector for each line of the teacher's own ids.

        They are computed once, and then cached.
        """
        lengths = np.array([len(line) for line in lines])
        digest = hashlib.sha256(
            json.dumps(
                [
                    self.about["weights_sha256"],
                    self.config,
                    self.about["steps"],
                    self._room,
                    self._int8,
                ]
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
        # The special tokens in front are those that a text leaves in their places.
        pairs = zip(frame, self.tokenizer.encode("a", framed=True), strict=False)
        front = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        opening = [*frame[:front], *self.modules.prompt]
        lengths = np.minimum(lengths, self._room - len(frame) - len(self.modules.prompt))
        order = np.argsort(lengths, kind="stable")
        vectors = []
        with tqdm(
            desc="Running the teacher", total=len(lines), unit=" texts", leave=False, disable=None
        ) as bar:
            for length, group in itertools.groupby(order.tolist(), lengths.__getitem__):
                while chosen := list(itertools.islice(group, _BATCH_TOKENS // (length + 2) or 1)):
                    ids = np.array(
                        [[*opening, *lines[index][:length], *frame[front:]] for index in chosen],
                        np.int64,
                    )
                    vectors.append(self.modules(self._encode(ids).astype(np.float64)))
                    bar.update(len(chosen))
        return np.concatenate(vectors)[np.argsort(order)]
