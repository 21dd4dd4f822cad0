"""Writing a language model for other tools."""

import functools
import json
from pathlib import Path

import jax

from jaxlm.errors import UsageError, suggestion
from jaxlm.files import output_path, write_atomically
from jaxlm.formats import word2vec
from jaxlm.models import AWDLanguageModel
from jaxlm.tasks.embeddings import as_vectors, export_vectors
from jaxlm.tasks.inference.network import Network
from jaxlm.text.codec import Codec
from jaxlm.text.subwords import SentencePiece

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
        from jaxlm.formats.stablehlo import to_stablehlo

        return to_stablehlo(functools.partial(network.step, params), state)
    if type(model) is not AWDLanguageModel:
        raise UsageError(f"a model of your own class cannot be written as {kind}; use --format=stablehlo")
    metadata |= {"cell": model.cell, "zoneout": str(model.zoneout), "adaptive_cutoffs": json.dumps(model.cutoffs)}
    if kind == "safetensors":
        from jaxlm.formats.pytorch import to_safetensors

        return to_safetensors(params, metadata)
    from jaxlm.formats.onnx_step import to_onnx

    widths = [[part.shape[1] for part in layer] for layer in state]
    return to_onnx(params, model.cell, widths, model.zoneout, model.cutoffs, metadata)
