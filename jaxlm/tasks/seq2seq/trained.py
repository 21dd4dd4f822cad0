"""What `jaxlm.load` returns for a translator."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.files import check_unnamed_output, output_path, read_json
from jaxlm.report.html import table
from jaxlm.store import migrate
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.own_text import NO_TEST_SPLIT, OwnText
from jaxlm.tasks.common.portable import wants_portable
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.tasks.seq2seq.network import JaxSearcher
from jaxlm.tasks.seq2seq.settings import PairSettings
from jaxlm.tasks.seq2seq.task import Seq2SeqTask, make_searcher
from jaxlm.tasks.seq2seq.verbs import TranslatorVerbs
from jaxlm.text.datasets.pairs import Codecs, Pairs, load_pairs, spelt_lines
from jaxlm.text.datasets.sides import find_sides, sides_of, two_files
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree

PAIRS_FILE = "pairs.json"
_SHOWN_PAIRS = 10


class TrainedTranslator(TranslatorVerbs):
    """Every method takes raw text, and tokenizes it as training did. Lines are a list, or the `Path` of a file."""

    _searcher: JaxSearcher

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree) -> None:
        codecs, stored = Codecs.load(folder, DataSettings.of(config)), read_json(folder / PAIRS_FILE)
        super().__init__(config, folder, make_searcher(config, codecs, stored["length_ratio"]).using(weights))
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
        """Validation's figures, for sources and references, or for pairs; by default for the test split."""
        check_positive("the batch size", batch_size)
        settings = PairSettings.of(self.config).unless_given(beam=beam, length_penalty=length_penalty)
        data = DataSettings.of(self.config).unless_given(format=format, text_column=text_column)
        pairs = self._find_pairs(data, texts)
        UnknownWatch.check(self._codecs.source, pairs.source)
        task = Seq2SeqTask(settings, self._searcher, {"test": pairs})
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _find_pairs(self, data: DataSettings, texts: tuple[Any, ...]) -> Pairs:
        if len(texts) > 2:
            raise UsageError("a translator is evaluated on two files, the sources and the references, or on one table")
        if texts:
            sides = two_files(texts[0], texts[1], data) if texts[1:] else sides_of(texts[0], data, "the given pairs")
            return self._codecs.pairs(sides)
        if test := find_sides(data, ("test",)).get("test"):
            return self._codecs.pairs(test)
        valid = self._validation_pairs()
        log.warning(NO_TEST_SPLIT)
        return valid

    def _validation_pairs(self) -> Pairs:
        _, splits, _ = load_pairs(self._own_text.data, self._folder)
        self._own_text.check_validation(splits["valid"].fingerprint())
        return splits["valid"]

    def export(self, out: str | Path, format: str | None = None, *, int8: bool = False) -> list[Path]:
        """Write a portable folder; or the target embedding as word2vec or word2vec-binary, and the source's beside it.

        Returns the files.
        """
        if wants_portable(format, int8):
            from jaxlm.tasks.seq2seq.exporting import to_portable

            return to_portable(self.config, self._validation_pairs, self._searcher, out, int8)
        path, kind = output_path(out), vector_format(out, format, "portable")
        places = {"source_embedding": path.with_suffix(f".source{path.suffix}"), "embedding": path}

        def is_earlier_export(head: bytes) -> bool:
            first_word = re.escape(self._codecs.source.vocabulary.tokens[0].encode())
            return path.exists() and re.match(rb"\d+ \d+\n%b " % first_word, head) is not None

        check_unnamed_output(places["source_embedding"], is_earlier_export, "give the export another name")
        for codec, (param, place) in zip(self._codecs, places.items(), strict=True):
            export_vectors(as_vectors(codec.vocabulary, np.asarray(self.params[param])), place, kind)
        return list(places.values())[::-1]

    def _illustration(self) -> str:
        """The run folder holds none of the user's pairs, so they are read from the data."""
        samples = migrate.kept_pairs(self._folder)
        if not samples:
            pairs = zip(*map(spelt_lines, self._validation_pairs()), strict=True)
            short = (pair for pair in pairs if 0 < len(pair[0]) <= 100)
            samples = list(itertools.islice(short, _SHOWN_PAIRS))
        source, target = (codec.tokenizer.decode for codec in self._codecs)
        rows = [(source(pair[0]), target(pair[1])) for pair in samples]
        found = self._searcher([pair[0] for pair in samples], PairSettings.of(self.config).decoding)
        shown = ((*row, best.text) for row, (best, *_) in zip(rows, found, strict=True))
        return "<p>The first validation pairs.</p>" + table(["source", "reference", "translation"], shown)
