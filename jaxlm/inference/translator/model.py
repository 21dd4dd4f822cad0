"""What `jaxlm.load` returns for a translator."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, check_positive, log
from jaxlm.files import output_path, read_json
from jaxlm.inference.inputs import FROM_PYTHON, Given, in_groups, is_one
from jaxlm.inference.model import Model
from jaxlm.inference.origin import Origin, unpacked
from jaxlm.inference.own_text import NO_TEST_SPLIT
from jaxlm.inference.translator.beam import Decoding
from jaxlm.inference.translator.inputs import given_pairs, given_sources, is_pair
from jaxlm.inference.translator.metrics import translation_metrics
from jaxlm.inference.translator.search import PairSettings, Searcher, Translation
from jaxlm.inference.unknown_words import UnknownWatch
from jaxlm.store.progress import Metrics
from jaxlm.text.datasets.pairs import (
    PairProcessors,
    Pairs,
    find_sides,
    load_pairs,
    pair_columns,
    sides_of,
    spelt_lines,
    two_files,
)
from jaxlm.text.scores import LineScore, perplexity

PAIRS_FILE = "pairs.json"


@dataclasses.dataclass(frozen=True)
class PairScore(LineScore):
    """All but `source` is about the target."""

    source: str = ""

    @property
    def line(self) -> str:
        return f"{self.source}\t{self.text}"


class Translator(Model):
    """Every method takes raw text, and tokenizes it as training did.

    Lines are a list, or the `Path` of a file.
    """

    def __init__(self, origin: Origin) -> None:
        data = DataSettings.of(origin.config)
        self._processors = PairProcessors.load(origin.folder, data)
        super().__init__(origin, self._processors.target)
        facts = origin.facts if origin.is_export else read_json(origin.folder / PAIRS_FILE)
        self._searcher = Searcher(self._processors, data, facts["length_ratio"])
        self._source_watch, self._target_watch = map(UnknownWatch, self._processors)
        self._warned_of_length = False
        self._opened_lm: tuple[Any, Any] = None, None  # The last folder, and the model in it.

    def translate(self, lines: str | Iterable[str] | Path, **options: Any) -> Any:
        """Translate lines.

        Args:
            lines: One text or record; or a list, iterator or data frame of them; or the `Path` of a
                file.
            **options: Those of `search`.

        Returns:
            The best translation of one line, or a list of them for many.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        texts = [best.text for best, *_ in self.search(lines, **options)]
        return texts[0] if self._is_one(lines, options.get("text_column")) else texts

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
        """Find each line's best translations, in bounded memory.

        Args:
            lines: As for `translate`.
            beam: The hypotheses to keep. By default, the run's `decode.beam`.
            nbest: The most translations to give for a line.
            length_penalty: Rank by score over length to this power. By default, as in the run.
            replace_unknown: Write an unknown token as the source token that it attended to.
            lm: A language model to fuse in: its folder, or what `jaxlm.load` gave for it.
            lm_weight: The weight of its log-probabilities.
            attention: A picture to draw the first lines' attention in: .png, .svg or .pdf.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.

        Returns:
            For each line, a list of `Translation`s, best first.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        keys = PairSettings.of(self.config).unless_given(
            length_penalty=length_penalty, replace_unknown=replace_unknown
        )
        if beam is not None and nbest > beam > 0:
            raise UsageError(
                f"a beam of {beam} cannot hold the {nbest} best; widen it, or leave it unset"
            )
        beam = max(keys.beam, nbest) if beam is None else beam
        how = Decoding(
            beam,
            keys.length_penalty,
            keys.replace_unknown,
            nbest,
            batch_size,
            self._fusion(lm),
            lm_weight,
        )
        if attention is not None and self.config.model.attention == "none":
            raise UsageError(
                "this model has no attention to draw; "
                "train one with model.attention=additive or dot"
            )
        given = given_sources(lines, DataSettings.of(self.config), format, text_column)
        found = self._translations(given, how)
        if attention is None:
            return found
        return _drawing(found, output_path(attention, (".png", ".svg", ".pdf")))

    def _translations(self, given: Given, how: Decoding) -> Iterator[list[Translation]]:
        lines, name, caught_up = given
        watch = self._source_watch.of(name)
        warned = self._warned_of_length and name == FROM_PYTHON
        for group in in_groups(enumerate(lines, 1), caught_up):
            numbers = [number for number, _ in group]
            sources = [watch.tokens(line, number) for number, line in group]
            for number, tokens in zip(numbers, sources, strict=True):
                if len(tokens) > self._searcher.longest and not warned:
                    warned = self._warned_of_length = True
                    log.warning(
                        f"Warning: {name}, line {number} has over {self._searcher.longest:,} "
                        "tokens. Such lines are translated in parts; a sentence on each line "
                        "gives better results."
                    )
            watch.ids(sources, watch.places(numbers))
            yield from self._searcher(self._backend, sources, how)
        watch.end_input()

    def _is_one(self, given: Any, text_column: str | None) -> bool:
        return is_one(given, text_column or pair_columns(DataSettings.of(self.config)))

    def _fusion(self, lm: Any) -> Any:
        if lm is None:
            return None
        from jaxlm.inference.translator.fusion import Fusion

        if isinstance(lm, str | Path):
            opened = self._opened_lm  # Another thread may replace it.
            if opened[0] != lm:
                self._opened_lm = opened = lm, self._origin.open_other(lm)
            lm = opened[1]
        folder = self._origin.folder
        ending = self._processor.tokenizer.file_ending
        tokenizer = folder / f"tokenizer{ending}" if ending else self._processor.tokenizer.name
        advice = (
            f"train one with --config.data.vocabulary={folder} --config.data.tokenizer={tokenizer}"
        )
        return Fusion(lm, self._processor, advice)

    def score(
        self,
        pairs: Any,
        targets: Any = None,
        *,
        batch_size: int | None = None,
        **reading: str | None,
    ) -> Any:
        """Find the probability of each target, given its source.

        Args:
            pairs: One pair or many, or the `Path` of a file. A pair is a tuple, a table's row, or a
                line with a tab between its sides.
            targets: The targets, if `pairs` has only the sources.
            batch_size: The most rows at a time.
            **reading: `format` and `text_column`, as for `iter_scores`.

        Returns:
            One pair's score, which has what a `LineScore` has, or a list of them for many.

        Raises:
            UsageError: A pair lacks a side, or the sources and targets differ in number.
        """
        scores = list(self.iter_scores(pairs, targets, batch_size=batch_size, **reading))
        is_one_pair = targets is None and is_pair(pairs)
        is_alone = self._is_one(pairs, reading.get("text_column")) or is_one_pair
        return scores[0] if is_alone else scores

    def iter_scores(
        self,
        pairs: Any,
        targets: Any = None,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Iterator[PairScore]:
        """Score any number of pairs in bounded memory.

        Args:
            pairs: As for `score`.
            targets: Likewise.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.

        Returns:
            Each pair's score, in order.

        Raises:
            UsageError: As for `score`.
        """
        check_positive("the batch size", batch_size)
        given = given_pairs(pairs, targets, DataSettings.of(self.config), format, text_column)
        return self._pair_scores(given, batch_size)

    def _pair_scores(self, given: Given, batch_size: int | None) -> Iterator[PairScore]:
        watch = self._target_watch.of(given.name)
        source, target = self._processors
        for group in in_groups(enumerate(given.items, 1), given.caught_up):
            tokens = [watch.tokens(text, number) for number, (_, text) in group]
            ids = watch.ids(tokens, watch.places(number for number, _ in group))
            sources = [
                source.ids(source.in_known_case(source.tokenizer(text)), Place(watch.name, n))
                for n, (text, _) in group
            ]
            found = self._searcher.log_probs(self._backend, sources, ids, batch_size)
            for index, (_, (source_text, text)) in enumerate(group):
                scored = tokens[index], ids[index], found[index]
                yield PairScore.of(target, text, *scored, source=source_text)
        watch.end_input()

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
        source_ids, target_ids = (list(side.each_line()) for side in pairs)
        log_probs = self._searcher.log_probs(self._backend, source_ids, target_ids, batch_size)
        each = np.concatenate(log_probs)
        loss = -float(each.mean())
        sources, targets = (list(spelt_lines(side)) for side in pairs)
        found = translation_metrics(self._searcher, self._backend, settings, sources, targets)
        return {"loss": loss, "perplexity": perplexity(loss), "tokens": len(each)} | found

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
            for side in sides:
                side.notes.has_options = True
            return self._processors.pairs(sides)
        test = None if self._origin.is_export else find_sides(data, ("test",)).get("test")
        if test:
            return self._processors.pairs(test)
        valid = self._validation_pairs()
        log.warning(NO_TEST_SPLIT)
        return valid

    def _validation_pairs(self) -> Pairs:
        own_text = self._origin.own_text
        with unpacked(self._origin.files) as folder:
            _, splits, _ = load_pairs(own_text.data, folder)
        own_text.check_validation(splits["valid"].fingerprint())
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
        return self._origin.export(self, out, format, int8)


def _drawing(found: Iterator[list[Translation]], path: Path) -> Iterator[list[Translation]]:
    from jaxlm.report import drawings  # It is slow to import.

    drawn: list[Translation] = []
    for ranked in found:
        if (
            len(drawn) < drawings.MOST_MAPS
            and ranked[0].source_tokens
            and ranked[0].attention is not None
        ):
            drawn.append(ranked[0])
        yield ranked
    if not drawn:
        raise UsageError(
            f"{path} was not written, as every line is blank or was cut into parts; give a sentence"
        )
    drawings.write_heat_maps(path, drawn)
