"""Writing a translator as a portable folder."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxlm.onnx.portable import DECODER, ENCODER
from jaxlm.onnx.translator import Layout, decoder_graph, encoder_graph
from jaxlm.tasks.common.portable import COMPARED_LINES, export_portable
from jaxlm.tasks.seq2seq.figures import ERROR_RATES
from jaxlm.tasks.seq2seq.network import JaxSearcher
from jaxlm.tasks.seq2seq.portable import PortableTranslator
from jaxlm.tasks.seq2seq.settings import PairSettings
from jaxlm.tasks.seq2seq.task import translation_figures
from jaxlm.text.datasets.pairs import Pairs, spelt_lines


def to_portable(
    config: ConfigDict, validation_pairs: Callable[[], Pairs], searcher: JaxSearcher, out: str | Path, int8: bool
) -> list[Path]:
    def write(folder: Path) -> dict[str, Any]:
        model, params = searcher.model, jax.device_get(searcher.params)
        origins = [model._origin(depth) for depth in range(len(model.decoder_units))]
        for name, graph in {ENCODER: encoder_graph, DECODER: decoder_graph}.items():
            (folder / name).write_bytes(graph(params, Layout(model.attention, model.embedding_scale, origins), int8))
        searcher.codecs.save(folder)
        return {"length_ratio": searcher.length_ratio}

    def compare(exported: PortableTranslator) -> str:
        valid = validation_pairs()
        settings = PairSettings.of(config)
        sources, targets = (list(itertools.islice(spelt_lines(side), COMPARED_LINES)) for side in valid)
        both = exported._searcher, searcher
        figure = settings.best_by if settings.best_by in ERROR_RATES else "bleu"
        ours, theirs = (translation_figures(one, settings, sources, targets)[figure] for one in both)
        change = f"{ours:.2f} against the run's {theirs:.2f} ({ours - theirs:+.2f})"
        name = "BLEU" if figure == "bleu" else figure.replace("_", " ")
        return f"On {len(sources):,} validation pairs, its {name} is {change}"

    return export_portable(out, config, int8, write, PortableTranslator, compare)
