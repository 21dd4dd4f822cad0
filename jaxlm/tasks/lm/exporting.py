"""Writing a language model for other tools."""

import functools
import json
from pathlib import Path

import jax
import safetensors.numpy

from jaxlm.errors import UsageError, suggestion
from jaxlm.files import output_path, write_atomically
from jaxlm.formats import word2vec
from jaxlm.formats.pytorch import state_dict
from jaxlm.formats.stablehlo import to_stablehlo
from jaxlm.models import AWDLanguageModel
from jaxlm.models.encoder import cells_of
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors
from jaxlm.tasks.lm.network import Network
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.tokenizers.subwords import SentencePiece

FORMATS = ("safetensors", "stablehlo", "onnx", *word2vec.FORMATS)


def export(network: Network, codec: Codec, out: str | Path, kind: str | None) -> list[Path]:
    """Returns the files written: the model, and beside it the vocabulary and any SentencePiece model."""
    out = output_path(out)
    kind = kind or out.suffix.removeprefix(".")
    if kind not in FORMATS:
        raise UsageError(f"there is no export format {kind!r}; set --format, and {suggestion(kind, FORMATS)}")
    vocabulary = codec.vocabulary
    if kind in word2vec.FORMATS:
        if "embedding" not in network.params:
            raise UsageError("this model has no parameter called embedding; use --format=stablehlo")
        return export_vectors(as_vectors(vocabulary, jax.device_get(network.params["embedding"])), out, kind)
    facts = {"start_id": network.start, "end_id": vocabulary.end, "unknown_id": vocabulary.unknown}
    facts |= {"backwards": network.backwards}
    about = facts | {"tokenizer": codec.tokenizer.name, "tokens": vocabulary.tokens}
    files = {
        out: _model_bytes(network, kind, {key: json.dumps(value) for key, value in facts.items()}),
        out.with_suffix(".vocabulary.json"): json.dumps(about, ensure_ascii=False, indent=1).encode(),
    }
    if isinstance(codec.tokenizer, SentencePiece):
        files[out.with_suffix(".sentencepiece.model")] = codec.tokenizer.model
    for path, content in files.items():
        write_atomically(path, content)
    return list(files)


def _model_bytes(network: Network, kind: str, metadata: dict[str, str]) -> bytes:
    model, params, state = network.model, jax.device_get(network.params), network.initial_state(1)
    if kind == "stablehlo":
        return to_stablehlo(functools.partial(network.step, params), state)
    if type(model) is not AWDLanguageModel:
        raise UsageError(f"a model of your own class cannot be written as {kind}; use --format=stablehlo")
    cells, name = cells_of(model), getattr(model.cell, "__name__", model.cell)
    metadata |= {"cell": str(name), "zoneout": str(model.zoneout), "adaptive_cutoffs": json.dumps(model.cutoffs)}
    if kind == "safetensors":
        return safetensors.numpy.save(state_dict(params, cells), {"format": "pt", **metadata})
    from jaxlm.formats.onnx_step import to_onnx

    return to_onnx(params, cells, model.cutoffs, metadata)
