"""Writing a language model, or any model's embedding, for other tools."""

import functools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from jaxlm.backends.jax.language_model import JaxPredictor
from jaxlm.errors import UsageError, suggestion
from jaxlm.files import check_unnamed_output, in_the_way, output_path, write_output
from jaxlm.formats import word2vec
from jaxlm.formats.pytorch import state_dict
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.inference.model import Model
from jaxlm.inference.translator.model import Translator
from jaxlm.inference.vectors.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.models import AWDLanguageModel
from jaxlm.models.encoder import cells_of, state_widths_of
from jaxlm.onnx.encoder import Stack
from jaxlm.onnx.language_model import SHERPA_FORMATS, LanguageModelGraph
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.tokenizers.subwords import SentencePiece

FORMATS = ("portable", "safetensors", "stablehlo", "onnx", *SHERPA_FORMATS, *word2vec.FORMATS)
_VOCABULARY = ".vocabulary.json"
_PIECES = ".sentencepiece.model"
_TRACEBACKS = "jax_traceback_in_locations_limit"


def export(model: Model, out: str | Path, format: str | None) -> list[Path]:
    """Returns the files that were written."""
    if isinstance(model, LanguageModel):
        return _export_language_model(model, output_path(out), format)
    kind = vector_format(out, format, "portable")
    if isinstance(model, Translator):
        return _export_both_embeddings(model, output_path(out), kind)
    return _export_embedding(model._processor, model._origin.weights["embedding"], out, kind)


def _export_embedding(
    processor: TextProcessor, table: Any, out: str | Path, kind: str
) -> list[Path]:
    return export_vectors(as_vectors(processor.vocabulary, np.asarray(table)), out, kind)


def _export_both_embeddings(model: Translator, out: Path, kind: str) -> list[Path]:
    """The source's goes beside the target's."""
    source, target = model._processors
    beside = out.with_suffix(f".source{out.suffix}")

    def is_earlier_export(head: bytes) -> bool:
        first_word = re.escape(source.vocabulary.tokens[0].encode())
        return out.exists() and re.match(rb"\d+ \d+\n%b " % first_word, head) is not None

    check_unnamed_output(beside, is_earlier_export, "give the export another name")
    _export_embedding(source, model._origin.weights["source_embedding"], beside, kind)
    _export_embedding(target, model._origin.weights["embedding"], out, kind)
    return [out, beside]


def to_stablehlo(step: Callable[[Any, Any], tuple[Any, Any]], state: Any) -> bytes:
    """From `step(state, tokens)`, the function (tokens, *state) -> (log_probs, *state) for any
    batch size.
    """

    def flat_step(tokens: Any, *parts: Any) -> tuple[Any, ...]:
        log_probs, carried = step(parts, tokens)
        return log_probs, *carried

    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *part.shape[1:]), part.dtype) for part in state]
    export = jax.export.export(jax.jit(flat_step), platforms=("cpu", "cuda", "rocm", "tpu"))
    # Or each operation would name the source files on this machine that it came from.
    limit = jax.config.values[_TRACEBACKS]
    jax.config.update(_TRACEBACKS, 0)
    try:
        return bytes(export(jax.ShapeDtypeStruct((batch,), jnp.int32), *shapes).serialize())
    finally:
        jax.config.update(_TRACEBACKS, limit)


def _export_language_model(model: LanguageModel, out: Path, kind: str | None) -> list[Path]:
    """Returns the files written: the model, and beside it the vocabulary and any SentencePiece
    model.
    """
    processor = model._processor
    has_own_ids = model.config.data.vocabulary is None and processor.vocabulary.is_counted
    if str(kind).startswith("sherpa") and has_own_ids:
        raise UsageError(
            "this model's ids are not a recogniser's, so sherpa-onnx would score other tokens; "
            "train one with data.vocabulary=tokens.txt"
        )
    network = model._jax_backend
    kind = kind or out.suffix.removeprefix(".")
    if kind not in FORMATS[1:]:
        raise UsageError(
            f"there is no export format {kind!r}; set --format, and {suggestion(kind, FORMATS)}"
        )
    vocabulary = processor.vocabulary
    if kind in word2vec.FORMATS:
        if "embedding" not in network.params:
            raise UsageError("this model has no parameter called embedding; use --format=stablehlo")
        return _export_embedding(processor, network.params["embedding"], out, kind)
    facts = {"start_id": network.start, "end_id": vocabulary.end, "unknown_id": vocabulary.unknown}
    facts |= {"backwards": network.backwards}
    about = facts | {"tokenizer": processor.tokenizer.name, "tokens": vocabulary.tokens}
    if processor.tokenizer._spoken_case:
        about["spoken_case"] = processor.tokenizer._spoken_case
    described = json.dumps(about, ensure_ascii=False, indent=1)
    beside = {out.with_suffix(_VOCABULARY): described.encode()}
    if isinstance(processor.tokenizer, SentencePiece):
        beside[out.with_suffix(_PIECES)] = processor.tokenizer.model
    _check_room(out, beside)
    metadata = {key: json.dumps(value) for key, value in facts.items()}
    files = {out: _model_bytes(network, kind, metadata), **beside}
    for path, content in files.items():
        write_output(path, content)
    return list(files)


def _check_room(out: Path, beside: dict[Path, bytes]) -> None:
    """A file beside `out` may be changed only if it belongs to the export that is replaced."""
    vocabulary = out.with_suffix(_VOCABULARY)
    sharers = [out.with_suffix(f".{kind}") for kind in FORMATS if f".{kind}" != out.suffix]
    old_vocabulary = b""
    if out.exists() and vocabulary.is_file() and not any(map(Path.exists, sharers)):
        old_vocabulary = vocabulary.read_bytes()
    is_ours = re.match(rb'\{\n "start_id": \d+,\n "end_id": ', old_vocabulary) is not None
    had_pieces = is_ours and b'\n "tokenizer": "sentencepiece",' in old_vocabulary
    for path, content in beside.items():
        may_change = is_ours if path == vocabulary else had_pieces
        is_same = path.is_file() and path.read_bytes() == content
        if os.path.lexists(path) and not (may_change or is_same):
            raise in_the_way(path, "give the export another name")


def _model_bytes(network: JaxPredictor, kind: str, metadata: dict[str, str]) -> bytes:
    model = network.module
    params = jax.device_get(network.params)
    state = network.initial_state(1)
    if kind == "stablehlo":
        return to_stablehlo(functools.partial(network.step, params), state)
    if type(model) is not AWDLanguageModel:
        raise UsageError(
            f"a model of your own class cannot be written as {kind}; use --format=stablehlo"
        )
    cells = cells_of(model)
    name = str(getattr(model.cell, "__name__", model.cell))
    cutoffs = json.dumps(model.cutoffs)
    metadata |= {"cell": name, "zoneout": str(model.zoneout), "adaptive_cutoffs": cutoffs}
    if kind == "safetensors":
        return safetensors.numpy.save(state_dict(params, cells), {"format": "pt", **metadata})
    own_cells = cells if callable(model.cell) else ()
    stack = Stack(name, model.zoneout, state_widths_of(model), own_cells)
    graph = LanguageModelGraph(params, stack, model.adaptive_cutoffs)
    if kind not in SHERPA_FORMATS:
        return graph.step(metadata)
    if network.backwards:
        raise UsageError(
            "this model reads backwards, which sherpa-onnx cannot; train one without data.backwards"
        )
    if own_cells:
        raise UsageError(
            "a cell of your own cannot be written over whole sequences; "
            "use --format=onnx or stablehlo"
        )
    return graph.sherpa(kind, network.start, network.vocabulary.end)
