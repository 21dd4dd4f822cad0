"""Writing a language model for other tools."""

import functools
import itertools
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
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, suggestion
from jaxlm.files import in_the_way, output_path, write_output
from jaxlm.formats import word2vec
from jaxlm.formats.pytorch import state_dict
from jaxlm.models import AWDLanguageModel
from jaxlm.models.encoder import cells_of, state_widths_of
from jaxlm.onnx.encoder import Stack
from jaxlm.onnx.language_model import SHERPA_FORMATS, LanguageModelGraph
from jaxlm.onnx.portable import GRAPH
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors
from jaxlm.tasks.common.own_text import OwnText
from jaxlm.tasks.common.portable import COMPARED_LINES, export_portable
from jaxlm.tasks.lm.network import Network, total_loss
from jaxlm.tasks.lm.portable import PortableLanguageModel
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.predictor import Predictor, read_independently
from jaxlm.text.scores import perplexity
from jaxlm.text.tokenizers.subwords import SentencePiece

FORMATS = ("portable", "safetensors", "stablehlo", "onnx", *SHERPA_FORMATS, *word2vec.FORMATS)
_VOCABULARY = ".vocabulary.json"
_PIECES = ".sentencepiece.model"
_TRACEBACKS = "jax_traceback_in_locations_limit"


def to_stablehlo(step: Callable[[Any, Any], tuple[Any, Any]], state: Any) -> bytes:
    """From `step(state, tokens)`, the function (tokens, *state) -> (log_probs, *state) for any
    batch size.
    """
    leaves, form = jax.tree.flatten(state)

    def flat_step(tokens: Any, *flat: Any) -> tuple[Any, ...]:
        log_probs, carried = step(jax.tree.unflatten(form, flat), tokens)
        return log_probs, *jax.tree.leaves(carried)

    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
    export = jax.export.export(jax.jit(flat_step), platforms=("cpu", "cuda", "rocm", "tpu"))
    # Or each operation would name the source files on this machine that it came from.
    limit = jax.config.values[_TRACEBACKS]
    jax.config.update(_TRACEBACKS, 0)
    try:
        return bytes(export(jax.ShapeDtypeStruct((batch,), jnp.int32), *shapes).serialize())
    finally:
        jax.config.update(_TRACEBACKS, limit)


def export(
    network: Network, processor: TextProcessor, out: str | Path, kind: str | None
) -> list[Path]:
    """Returns the files written: the model, and beside it the vocabulary and any SentencePiece
    model.
    """
    out = output_path(out)
    kind = kind or out.suffix.removeprefix(".")
    if kind not in FORMATS[1:]:
        raise UsageError(
            f"there is no export format {kind!r}; set --format, and {suggestion(kind, FORMATS)}"
        )
    vocabulary = processor.vocabulary
    if kind in word2vec.FORMATS:
        if "embedding" not in network.params:
            raise UsageError("this model has no parameter called embedding; use --format=stablehlo")
        return export_vectors(
            as_vectors(vocabulary, jax.device_get(network.params["embedding"])), out, kind
        )
    facts = {"start_id": network.start, "end_id": vocabulary.end, "unknown_id": vocabulary.unknown}
    facts |= {"backwards": network.backwards}
    about = facts | {"tokenizer": processor.tokenizer.name, "tokens": vocabulary.tokens}
    about |= (
        {"spoken_case": processor.tokenizer._spoken_case}
        if processor.tokenizer._spoken_case
        else {}
    )
    beside = {
        out.with_suffix(_VOCABULARY): json.dumps(about, ensure_ascii=False, indent=1).encode()
    }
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


def _model_bytes(network: Network, kind: str, metadata: dict[str, str]) -> bytes:
    model = network.model
    params = jax.device_get(network.params)
    state = network.initial_state(1)
    if kind == "stablehlo":
        return to_stablehlo(functools.partial(network.step, params), state)
    if type(model) is not AWDLanguageModel:
        raise UsageError(
            f"a model of your own class cannot be written as {kind}; use --format=stablehlo"
        )
    if kind in SHERPA_FORMATS:
        if network.backwards:
            raise UsageError(
                "this model reads backwards, which sherpa-onnx cannot; "
                "train one without data.backwards"
            )
        graph = LanguageModelGraph(params, _stack(model), model.cutoffs)
        return graph.sherpa(kind, network.start, network.vocabulary.end)
    cells = cells_of(model)
    name = getattr(model.cell, "__name__", model.cell)
    metadata |= {
        "cell": str(name),
        "zoneout": str(model.zoneout),
        "adaptive_cutoffs": json.dumps(model.cutoffs),
    }
    if kind == "safetensors":
        return safetensors.numpy.save(state_dict(params, cells), {"format": "pt", **metadata})
    own_cells = cells if callable(model.cell) else ()
    stack = Stack(str(name), model.zoneout, state_widths_of(model), own_cells)
    return LanguageModelGraph(params, stack, model.cutoffs).step(metadata)


def _stack(model: AWDLanguageModel) -> Stack:
    if callable(model.cell):
        raise UsageError(
            "a cell of your own cannot be written over whole sequences; "
            "use --format=onnx or stablehlo"
        )
    return Stack(model.cell, model.zoneout, state_widths_of(model))


def to_portable(
    config: ConfigDict,
    network: Network,
    processor: TextProcessor,
    frequencies: Frequencies | None,
    own_text: OwnText,
    result: dict[str, Any],
    out: str | Path,
    int8: bool,
) -> list[Path]:
    def write(folder: Path) -> dict[str, Any]:
        model: Any = network.model
        graph = LanguageModelGraph(
            jax.device_get(network.params), _stack(model), model.cutoffs, int8
        )
        (folder / GRAPH).write_bytes(graph.sequences())
        processor.save(folder)
        if frequencies:
            # An older run may have counts of rare words.
            frequencies.without_rare(DataSettings.of(config), processor.vocabulary).save(folder)
        return {"start_id": network.start}

    def compare(exported: PortableLanguageModel) -> str:
        valid = own_text.split(processor, "valid")
        lines = [
            network.framed(line) for line in itertools.islice(valid.each_line(), COMPARED_LINES)
        ]
        ours, theirs = (_perplexity(one, lines) for one in (exported._network, network))
        change = f"{ours:.2f} against the run's {theirs:.2f} ({ours / theirs - 1:+.2%})"
        return f"On {len(lines):,} validation lines, each read alone, its perplexity is {change}"

    return export_portable(out, config, int8, write, PortableLanguageModel, compare, result)


def _perplexity(network: Predictor, lines: list[np.ndarray]) -> float:
    total, count = total_loss(read_independently(network, lines, None))
    return perplexity(total / count)
