"""What `jaxlm.load` returns for a translator."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.files import output_path
from jaxlm.report import heat_maps
from jaxlm.report.html import table
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.held_out import NO_TEST_SPLIT, UnknownWatch
from jaxlm.tasks.lm.system import load_language_model
from jaxlm.tasks.seq2seq.fusion import Fusion
from jaxlm.tasks.seq2seq.inputs import given_pairs, given_sources
from jaxlm.tasks.seq2seq.scoring import PairScore, score_pairs
from jaxlm.tasks.seq2seq.search import Decoding, Translation
from jaxlm.tasks.seq2seq.task import PairSettings, Seq2SeqTask, make_searcher
from jaxlm.text.batching.padding import GROUP_LINES
from jaxlm.text.datasets.pairs import Codecs, Pairs, load_pairs
from jaxlm.text.datasets.sides import find_sides, sides_of, two_files
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree

PAIRS_FILE = "pairs.json"


class TrainedTranslator:
    """Every method takes raw text, and tokenizes it as training did. Lines are a list, or the `Path` of a file."""

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree) -> None:
        self.config, self.params, self._folder = config, jax.device_put(weights), folder
        self._codecs = Codecs.load(folder, DataSettings.of(config))
        stored = json.loads((folder / PAIRS_FILE).read_bytes())
        self._searcher = make_searcher(config, self._codecs, stored["length_ratio"])
        self._samples = stored["samples"]
        self._fused: tuple[Any, Fusion | None] = None, None

    def translate(self, lines: str | Iterable[str] | Path, **options: Any) -> Any:
        """The best translation of one line, or a list for many. The options are those of `search`."""
        texts = [best.text for best, *_ in self.search(lines, **options)]
        return texts[0] if isinstance(lines, str) else texts

    def search(
        self,
        lines: str | Iterable[str] | Path,
        *,
        beam: int | None = None,
        nbest: int = 1,
        length_penalty: float | None = None,
        replace_unknown: bool | None = None,
        lm: Any = None,
        lm_weight: float = 0.1,
        attention: str | Path | None = None,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Iterator[list[Translation]]:
        """For each line, up to `nbest` translations, best first. Unset options are as the run's `decode.*` keys.

        `lm` is a language model's run folder, or what `jaxlm.load` gave for it. `attention` is a picture to write.
        `format` and `text_column` say how to read a `Path`.
        """
        keys = PairSettings.of(self.config).unless_given(length_penalty=length_penalty, replace_unknown=replace_unknown)
        if beam is not None and nbest > beam > 0:
            raise UsageError(f"a beam of {beam} cannot hold the {nbest} best; widen it, or leave it unset")
        beam = max(keys.beam, nbest) if beam is None else beam
        how = Decoding(beam, keys.length_penalty, keys.replace_unknown, nbest, batch_size, self._fusion(lm), lm_weight)
        if attention is not None and self.config.model.attention == "none":
            raise UsageError("this model has no attention to draw; train one with model.attention=additive or dot")
        found = self._translations(*given_sources(lines, DataSettings.of(self.config), format, text_column), how)
        return found if attention is None else _drawing(found, output_path(attention, (".png", ".svg", ".pdf")))

    def _translations(self, lines: Iterable[str], name: str, live: bool, how: Decoding) -> Iterator[list[Translation]]:
        watch, numbered, warned = UnknownWatch(self._codecs.source, name), enumerate(lines, 1), False
        while group := list(itertools.islice(numbered, 1 if live else GROUP_LINES)):
            sources = [watch.line(line, number)[0] for number, line in group]
            for (number, _), tokens in zip(group, sources, strict=True):
                if len(tokens) > self._searcher.longest and not warned:
                    warned = True
                    log.warning(
                        f"Warning: {name}, line {number} has over {self._searcher.longest:,} tokens. Such lines are "
                        "translated in parts; a sentence on each line gives better results."
                    )
            watch.end_group()
            yield from self._searcher(self.params, sources, how)

    def _fusion(self, lm: Any) -> Fusion | None:
        """The last one is kept, since each needs the search compiled anew."""
        if lm is not None and lm != self._fused[0]:
            target = self._codecs.target
            ending = target.tokenizer.file_ending
            tokenizer = self._folder / f"tokenizer{ending}" if ending else target.tokenizer.name
            advice = f"train one with --config.data.vocabulary={self._folder} --config.data.tokenizer={tokenizer}"
            self._fused = lm, Fusion(load_language_model(lm) if isinstance(lm, str | Path) else lm, target, advice)
        return None if lm is None else self._fused[1]

    def score(self, pairs: Any, targets: Any = None, *, batch_size: int | None = None, **reading: str | None) -> Any:
        """The score of one source and its target, or a list for many, given as pairs or as sources and targets."""
        scores = list(self.iter_scores(pairs, targets, batch_size=batch_size, **reading))
        return scores[0] if isinstance(pairs, str) else scores

    def iter_scores(
        self,
        pairs: Any,
        targets: Any = None,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Iterator[PairScore]:
        """The same, in bounded memory. A pair is a tuple, a table's row, or a line with a tab between its sides."""
        check_positive("the batch size", batch_size)
        found, name, live = given_pairs(pairs, targets, DataSettings.of(self.config), format, text_column)
        return score_pairs(self._searcher, self.params, found, batch_size, name, live)

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        beam: int | None = None,
        length_penalty: float | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Metrics:
        """Loss, BLEU, chrF and exact matches of sources and references, or of pairs; by default of the test split."""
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
        log.warning(NO_TEST_SPLIT)
        return load_pairs(data, self._folder)[1]["valid"]

    def export(self, out: str | Path, format: str | None = None) -> list[Path]:
        """Write the target embedding as word2vec or word2vec-binary, and the source's beside it. Returns the files."""
        path, kind = output_path(out), vector_format(out, format)
        places = {"source_embedding": path.with_suffix(f".source{path.suffix}"), "embedding": path}
        for codec, (param, place) in zip(self._codecs, places.items(), strict=True):
            export_vectors(as_vectors(codec.vocabulary, np.asarray(self.params[param])), place, kind)
        return list(places.values())[::-1]

    def _illustration(self) -> str:
        source, target = (codec.tokenizer.decode for codec in self._codecs)
        rows = [(source(pair[0]), target(pair[1])) for pair in self._samples]
        found = self._searcher(self.params, [pair[0] for pair in self._samples], PairSettings.of(self.config).decoding)
        shown = ((*row, best.text) for row, (best, *_) in zip(rows, found, strict=True))
        return "<p>The first validation pairs.</p>" + table(["source", "reference", "translation"], shown)


def _drawing(found: Iterator[list[Translation]], path: Path) -> Iterator[list[Translation]]:
    drawn: list[Translation] = []
    for ranked in found:
        if len(drawn) < heat_maps.MOST_MAPS and ranked[0].source_tokens and ranked[0].attention is not None:
            drawn.append(ranked[0])
        yield ranked
    if not drawn:
        raise UsageError(f"{path} was not written, as every line is blank or was cut into parts; give a sentence")
    heat_maps.write_heat_maps(path, drawn)
