"""What a translator does both as a run folder and as a portable export.

Nothing here imports JAX.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, check_positive, log
from jaxlm.files import output_path
from jaxlm.onnx.portable import is_portable
from jaxlm.report import drawings
from jaxlm.tasks.common.inputs import FROM_PYTHON, CaughtUp, in_groups, is_one
from jaxlm.tasks.common.pickling import Picklable
from jaxlm.tasks.common.portable import open_portable
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.tasks.seq2seq.inputs import given_pairs, given_sources, is_pair
from jaxlm.tasks.seq2seq.search import Decoding, Fusion, PairSettings, Searcher, Translation
from jaxlm.text.batching.padding import by_length, padded
from jaxlm.text.datasets.pairs import pair_columns
from jaxlm.text.scores import LineScore


@dataclasses.dataclass(frozen=True)
class PairScore(LineScore):
    """All but `source` is about the target."""

    source: str = ""

    @property
    def line(self) -> str:
        return f"{self.source}\t{self.text}"


def score_pairs(
    searcher: Searcher,
    pairs: Iterator[tuple[str, str]],
    batch_size: int | None,
    watch: UnknownWatch,
    caught_up: CaughtUp,
) -> Iterator[PairScore]:
    source, target = searcher.processors
    numbered = enumerate(pairs, 1)
    vocabulary = target.vocabulary
    for group in in_groups(numbered, caught_up):
        tokens, ids = zip(*(watch.line(text, number) for number, (_, text) in group), strict=True)
        sources = [
            searcher.framed(
                source.ids(source.in_known_case(source.tokenizer(s)), Place(watch.name, n))
            )
            for n, (s, _) in group
        ]
        watch.end_group()
        lengths = np.array([max(len(a), len(b) + 1) for a, b in zip(sources, ids, strict=True)])
        found: dict[int, np.ndarray] = {}
        for chosen, shape in by_length(lengths, batch_size or 32):
            framed = [np.r_[vocabulary.start, ids[index], vocabulary.end] for index in chosen]
            lines, _ = padded(framed, (shape[0], shape[1] + 1))
            batch = (
                *padded([sources[index] for index in chosen], shape),
                lines[:, :-1],
                lines[:, 1:],
            )
            found |= dict(zip(chosen, searcher.log_probs(*batch).astype(np.float64), strict=False))
        for index, (_, (source_text, target_text)) in enumerate(group):
            own = found[index][: len(ids[index]) + 1]
            yield PairScore.of(
                target, target_text, tokens[index], ids[index], own, source=source_text
            )
    watch.end_input()


class TranslatorMethods(Picklable):
    """Every method takes raw text, and tokenizes it as training did.

    Lines are a list, or the `Path` of a file.
    """

    def __init__(self, config: ConfigDict, folder: Path, searcher: Searcher) -> None:
        self.config = config
        self._folder = folder
        self._searcher = searcher
        self._processors = searcher.processors
        self._source_watch, self._target_watch = map(UnknownWatch, searcher.processors)
        self._warned_of_length = False
        self._fused: tuple[Any, Fusion | None] = None, None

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
        found = self._translations(
            *given_sources(lines, DataSettings.of(self.config), format, text_column), how
        )
        return (
            found
            if attention is None
            else _drawing(found, output_path(attention, (".png", ".svg", ".pdf")))
        )

    def _translations(
        self, lines: Iterable[str], name: str, caught_up: CaughtUp, how: Decoding
    ) -> Iterator[list[Translation]]:
        watch = self._source_watch.of(name)
        warned = self._warned_of_length and name == FROM_PYTHON
        for group in in_groups(enumerate(lines, 1), caught_up):
            sources = [watch.line(line, number)[0] for number, line in group]
            for (number, _), tokens in zip(group, sources, strict=True):
                if len(tokens) > self._searcher.longest and not warned:
                    warned = self._warned_of_length = True
                    log.warning(
                        f"Warning: {name}, line {number} has over {self._searcher.longest:,} "
                        "tokens. Such lines are translated in parts; a sentence on each line "
                        "gives better results."
                    )
            watch.end_group()
            yield from self._searcher(sources, how)
        watch.end_input()

    def _is_one(self, given: Any, text_column: str | None) -> bool:
        return is_one(given, text_column or pair_columns(DataSettings.of(self.config)))

    def _fusion(self, lm: Any) -> Fusion | None:
        """The last one is kept, since JAX compiles the search anew for each."""
        last, fusion = self._fused  # Another thread may replace them.
        if lm is not None and lm != last:
            target = self._processors.target
            ending = target.tokenizer.file_ending
            tokenizer = self._folder / f"tokenizer{ending}" if ending else target.tokenizer.name
            advice = (
                f"train one with --config.data.vocabulary={self._folder} "
                f"--config.data.tokenizer={tokenizer}"
            )
            fusion = Fusion(
                _language_model(lm) if isinstance(lm, str | Path) else lm, target, advice
            )
            if hasattr(fusion.network, "params") != hasattr(self._searcher, "params"):
                raise UsageError(
                    "a run folder and an export cannot be fused; "
                    "give two run folders, or two exports"
                )
            self._fused = lm, fusion
        return None if lm is None else fusion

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
        found, name, caught_up = given_pairs(
            pairs, targets, DataSettings.of(self.config), format, text_column
        )
        return score_pairs(
            self._searcher, found, batch_size, self._target_watch.of(name), caught_up
        )


def _drawing(found: Iterator[list[Translation]], path: Path) -> Iterator[list[Translation]]:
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


def _language_model(place: str | Path) -> Any:
    if is_portable(place):
        return open_portable(Path(place).expanduser())
    from jaxlm.tasks.lm.system import load_language_model

    return load_language_model(place)
