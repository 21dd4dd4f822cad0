"""What `jaxlm.load` returns for a translator."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.files import check_unnamed_output, output_path, read_json
from jaxlm.onnx.portable import DECODER, ENCODER
from jaxlm.onnx.translator import Layout, decoder_graph, encoder_graph
from jaxlm.report.page import table
from jaxlm.store import migrate
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.own_text import NO_TEST_SPLIT, OwnText
from jaxlm.tasks.common.portable import COMPARED_LINES, export_portable, wants_portable
from jaxlm.tasks.common.saving import Saving
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.tasks.seq2seq.methods import TranslatorMethods
from jaxlm.tasks.seq2seq.network import JaxSearcher
from jaxlm.tasks.seq2seq.portable import PortableTranslator
from jaxlm.tasks.seq2seq.search import PairSettings
from jaxlm.tasks.seq2seq.task import ERROR_RATES, Seq2SeqTask, make_searcher, translation_metrics
from jaxlm.text.datasets.pairs import (
    PairProcessors,
    Pairs,
    find_sides,
    load_pairs,
    sides_of,
    spelt_lines,
    two_files,
)
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree

PAIRS_FILE = "pairs.json"
_SHOWN_PAIRS = 10


def to_portable(
    config: ConfigDict,
    validation_pairs: Callable[[], Pairs],
    searcher: JaxSearcher,
    result: dict[str, Any],
    out: str | Path,
    int8: bool,
) -> list[Path]:
    def write(folder: Path) -> dict[str, Any]:
        model = searcher.model
        params = jax.device_get(searcher.params)
        origins = [model._origin(depth) for depth in range(len(model.decoder_units))]
        for name, graph in {ENCODER: encoder_graph, DECODER: decoder_graph}.items():
            (folder / name).write_bytes(
                graph(params, Layout(model.attention, model.embedding_scale, origins), int8)
            )
        searcher.processors.save(folder)
        return {"length_ratio": searcher.length_ratio}

    def compare(exported: PortableTranslator) -> str:
        valid = validation_pairs()
        settings = PairSettings.of(config)
        sources, targets = (
            list(itertools.islice(spelt_lines(side), COMPARED_LINES)) for side in valid
        )
        both = exported._searcher, searcher
        figure = settings.best_by if settings.best_by in ERROR_RATES else "bleu"
        ours, theirs = (
            translation_metrics(one, settings, sources, targets)[figure] for one in both
        )
        change = f"{ours:.2f} against the run's {theirs:.2f} ({ours - theirs:+.2f})"
        name = "BLEU" if figure == "bleu" else figure.replace("_", " ")
        return f"On {len(sources):,} validation pairs, its {name} is {change}"

    return export_portable(out, config, int8, write, PortableTranslator, compare, result)


class TrainedTranslator(TranslatorMethods, Saving):
    """Every method takes raw text, and tokenizes it as training did.

    Lines are a list, or the `Path` of a file.
    """

    _searcher: JaxSearcher

    _uses_jax = True

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree) -> None:
        processors = PairProcessors.load(folder, DataSettings.of(config))
        stored = read_json(folder / PAIRS_FILE)
        super().__init__(
            config, folder, make_searcher(config, processors, stored["length_ratio"]).using(weights)
        )
        self.module = self._searcher.model
        self._own_text = OwnText(config, folder)

    @property
    def params(self) -> Tree:
        """The weights. Assigning others changes every method."""
        return self._searcher.params

    @params.setter
    def params(self, weights: Tree) -> None:
        self._searcher = self._searcher.using(weights)

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        beam: int | None = None,
        length_penalty: float | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Metrics:
        """Measure the translator against references.

        Args:
            *texts: Sources and references, or one table of pairs. By default, the run's test split.
            batch_size: The most rows at a time.
            beam: The hypotheses to keep. By default, the run's `decode.beam`.
            length_penalty: Rank by score over length to this power. By default, as in the run.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.

        Returns:
            What `jaxlm eval` prints: the loss, and BLEU and chrF or the error rates.

        Raises:
            UsageError: A file cannot be read, or the run's own data is needed and has changed or
                gone.
        """
        check_positive("the batch size", batch_size)
        settings = PairSettings.of(self.config).unless_given(
            beam=beam, length_penalty=length_penalty
        )
        data = DataSettings.of(self.config).unless_given(format=format, text_column=text_column)
        pairs = self._find_pairs(data, texts)
        UnknownWatch.check(self._processors.source, pairs.source)
        task = Seq2SeqTask(settings, self._searcher, {"test": pairs})
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _find_pairs(self, data: DataSettings, texts: tuple[Any, ...]) -> Pairs:
        if len(texts) > 2:
            raise UsageError(
                "a translator is evaluated on two files, "
                "the sources and the references, or on one table"
            )
        if texts:
            sides = (
                two_files(texts[0], texts[1], data)
                if texts[1:]
                else sides_of(texts[0], data, "the given pairs")
            )
            return self._processors.pairs(sides)
        test = find_sides(data, ("test",)).get("test")
        if test:
            return self._processors.pairs(test)
        valid = self._validation_pairs()
        log.warning(NO_TEST_SPLIT)
        return valid

    def _validation_pairs(self) -> Pairs:
        _, splits, _ = load_pairs(self._own_text.data, self._folder)
        self._own_text.check_validation(splits["valid"].fingerprint())
        return splits["valid"]

    def export(
        self, out: str | Path, format: str | None = None, *, int8: bool = False
    ) -> list[Path]:
        """Write the translator for use without JAX, or its embeddings.

        Args:
            out: The folder, or the file for the target's embedding. The source's goes beside it.
            format: portable, word2vec or word2vec-binary.
            int8: Make a portable export smaller and quicker, at a small cost that is logged.

        Returns:
            The files that were written.

        Raises:
            UsageError: The format is unknown or does not suit this model, or a file is in the way.
        """
        if wants_portable(format, int8):
            parts = self._validation_pairs, self._searcher, self._figures_that_hold()
            return to_portable(self.config, *parts, out, int8)
        path = output_path(out)
        kind = vector_format(out, format, "portable")
        places = {"source_embedding": path.with_suffix(f".source{path.suffix}"), "embedding": path}

        def is_earlier_export(head: bytes) -> bool:
            first_word = re.escape(self._processors.source.vocabulary.tokens[0].encode())
            return path.exists() and re.match(rb"\d+ \d+\n%b " % first_word, head) is not None

        check_unnamed_output(
            places["source_embedding"], is_earlier_export, "give the export another name"
        )
        for processor, (param, place) in zip(self._processors, places.items(), strict=True):
            export_vectors(
                as_vectors(processor.vocabulary, np.asarray(self.params[param])), place, kind
            )
        return list(places.values())[::-1]

    def _illustration(self) -> str:
        """The run folder holds none of the user's pairs, so they are read from the data."""
        samples = migrate.kept_pairs(self._folder)
        if not samples:
            pairs = zip(*map(spelt_lines, self._validation_pairs()), strict=True)
            short = (pair for pair in pairs if 0 < len(pair[0]) <= 100)
            samples = list(itertools.islice(short, _SHOWN_PAIRS))
        source, target = (processor.tokenizer.decode for processor in self._processors)
        rows = [(source(pair[0]), target(pair[1])) for pair in samples]
        found = self._searcher([pair[0] for pair in samples], PairSettings.of(self.config).decoding)
        shown = ((*row, best.text) for row, (best, *_) in zip(rows, found, strict=True))
        return "<p>The first validation pairs.</p>" + table(
            ["source", "reference", "translation"], shown
        )
