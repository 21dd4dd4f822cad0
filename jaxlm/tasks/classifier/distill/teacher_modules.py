"""What sentence-transformers does around an encoder: the prompt, and the modules after it."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors.numpy

from jaxlm.errors import FileError, log
from jaxlm.files import checksum, read_json
from jaxlm.inference.vectors.space import unit
from jaxlm.text.tokenizers.subwords import HuggingFace

_MODULES = "modules.json"
_PROMPTS = "config_sentence_transformers.json"
_ENCODER = "sentence_bert_config.json"
SETTINGS = (_MODULES, _PROMPTS, _ENCODER, "tokenizer_config.json")  # Any of them may not exist.
MODULE_FILES = ("?_*/config.json", "?_*/model.safetensors")
ADVICE = "name an encoder like sentence-transformers/all-MiniLM-L6-v2"

Step = Callable[[np.ndarray], np.ndarray]


# Each takes features of (texts, tokens, dim), with no padding.
_POOLINGS: dict[str, Step] = {
    "cls": lambda features: features[:, 0],
    "max": lambda features: features.max(axis=1),
    "mean": lambda features: features.mean(axis=1),
    "mean_sqrt_len_tokens": lambda features: features.sum(axis=1) / features.shape[1] ** 0.5,
    "weightedmean": lambda features: np.average(features, 1, np.arange(features.shape[1]) + 1),
    "lasttoken": lambda features: features[:, -1],
}
_ACTIVATIONS: dict[str, Step] = {"Tanh": np.tanh, "Identity": np.asarray}


def read_settings(path: Path) -> dict[str, Any]:
    """Those of a file that is not there are empty."""
    settings = read_json(path, "download the model again") if path.exists() else {}
    if not isinstance(settings, dict):
        raise FileError(path, "is damaged; download the model again")
    return settings


class Modules:
    """Whatever is not followed here is refused by name.

    An encoder with no modules is mean-pooled.
    """

    def __init__(self, name: str, folder: Path, tokenizer: HuggingFace) -> None:
        self._name = name
        self.described: list[str] = []  # Changes whenever the vectors would.
        self._steps: list[Step] = []
        self.prompt = self._read_prompt(folder, tokenizer)
        encoder = read_settings(folder / _ENCODER)
        stated = read_settings(folder / "tokenizer_config.json").get("model_max_length")
        self.most_tokens = int(encoder.get("max_seq_length") or stated or sys.maxsize)
        if encoder.get("do_lower_case") and tokenizer.encode("The") != tokenizer.encode("the"):
            raise self._refusal("lowers the case of its text outside its tokenizer")
        if any((folder / file).exists() for file in (_MODULES, _PROMPTS, _ENCODER)):
            self._add_listed(folder)
        elif (folder / "1_Pooling").exists():
            self._add_pooling(self._needed(folder / "1_Pooling"))
        else:
            log.warning(f"{name} has no {_MODULES}, so its tokens' vectors are averaged.")
            self._add_pooling({})
        width = read_settings(folder / _PROMPTS).get("truncate_dim")
        if width is not None:
            if not isinstance(width, int) or width < 1:
                raise self._refusal(f"has a truncate_dim of {width!r}")
            self._add(f"truncate {width}", lambda vectors: vectors[:, :width])

    def _add_listed(self, folder: Path) -> None:
        if not (folder / _MODULES).exists():
            raise self._incomplete(_MODULES)
        listed = read_json(folder / _MODULES, "download the model again")
        kinds = [module["type"].rpartition(".")[2] for module in listed]
        for number, (kind, module) in enumerate(zip(kinds, listed, strict=True)):
            is_standard = module["type"] == kind or module["type"].startswith(
                "sentence_transformers."
            )
            expected = {0: ["Transformer"], 1: ["Pooling"]}.get(number, ["Dense", "Normalize"])
            if kind not in expected or not is_standard:
                raise self._refusal(f"has the module {module['type']}")
            place = folder / PurePosixPath(module["path"]).name
            if kind == "Pooling":
                self._add_pooling(self._needed(place))
            elif kind == "Dense":
                self._add_dense(place)
            elif kind == "Normalize" and number + 1 < len(kinds):
                # Every vector is normalised at the end.
                self._add("normalize", unit)
        if not self._steps:
            raise self._refusal("has no Pooling module")

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Each text's vector, at unit length."""
        return unit(functools.reduce(lambda value, step: step(value), self._steps, features))

    def _refusal(self, problem: str) -> FileError:
        return FileError(self._name, f"{problem}, which jaxlm cannot follow; {ADVICE}")

    def _incomplete(self, file: str) -> FileError:
        return FileError(self._name, f"lacks its {file}; download the whole model again")

    def _needed(self, module: Path) -> dict[str, Any]:
        """A module's settings. Their defaults would give other vectors."""
        if not (module / "config.json").exists():
            raise self._incomplete(f"{module.name}/config.json")
        return read_settings(module / "config.json")

    def _add(self, description: str, step: Step) -> None:
        self.described.append(description)
        self._steps.append(step)

    def _read_prompt(self, folder: Path, tokenizer: HuggingFace) -> list[int]:
        """The ids that go in front of every text."""
        settings = read_settings(folder / _PROMPTS)
        prompt = settings.get("prompts", {}).get(settings.get("default_prompt_name"))
        if not prompt:
            return []
        ids = tokenizer.encode(prompt.rstrip())
        if tokenizer.encode(f"{prompt}the cat") != ids + tokenizer.encode("the cat"):
            raise self._refusal(f"has the prompt {prompt!r} run into a text's first token")
        self.described.append(f"prompt {prompt}")
        return ids

    def _add_pooling(self, settings: dict[str, Any]) -> None:
        """Earlier versions have a flag for each mode, such as `pooling_mode_cls_token`."""
        flags = {
            mode: [f"pooling_mode_{mode}{end}" for end in ("", "_token", "_tokens")]
            for mode in _POOLINGS
        }
        flagged = [mode for mode, keys in flags.items() if any(map(settings.get, keys))]
        modes = settings.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        for mode in modes:
            if mode not in _POOLINGS:
                raise self._refusal(f"has the pooling mode {mode}")
        if self.prompt and not settings.get("include_prompt", True):
            raise self._refusal("leaves its prompt out of the pooling")
        self._add(
            "+".join(modes),
            lambda features: np.hstack([_POOLINGS[mode](features) for mode in modes]),
        )

    def _add_dense(self, place: Path) -> None:
        settings = self._needed(place)
        activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
        wiring = {settings.get(key) for key in ("module_input_name", "module_output_name")}
        if activation not in _ACTIVATIONS:
            raise self._refusal(f"has a Dense module with {activation}")
        if settings.get("use_residual") or not wiring <= {None, "sentence_embedding"}:
            raise self._refusal("has a Dense module with a residual, or with other inputs")
        file = place / "model.safetensors"
        try:
            weights = safetensors.numpy.load_file(file)
            weight = weights["linear.weight"].astype(np.float32)
        except (OSError, KeyError, TypeError, safetensors.SafetensorError):
            raise self._refusal(
                f"has a Dense module with no whole {place.name}/{file.name}"
            ) from None
        bias = weights.get("linear.bias", 0)
        self._add(
            f"dense {activation} {checksum(file)}",
            lambda x: _ACTIVATIONS[activation](x @ weight.T + bias),
        )
