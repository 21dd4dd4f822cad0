"""The verbs that a translator has both as a run folder and as a portable export. Nothing here imports JAX."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.files import output_path
from jaxlm.onnx.portable import is_portable
from jaxlm.report import heat_maps
from jaxlm.tasks.common.inputs import FROM_PYTHON, CaughtUp, in_groups, is_one
from jaxlm.tasks.common.portable import open_portable
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.tasks.seq2seq.fusion import Fusion
from jaxlm.tasks.seq2seq.inputs import given_pairs, given_sources, is_pair
from jaxlm.tasks.seq2seq.scoring import PairScore, score_pairs
from jaxlm.tasks.seq2seq.search import Decoding, Searcher, Translation
from jaxlm.tasks.seq2seq.settings import PairSettings
from jaxlm.tasks.table import PORTABLE
from jaxlm.text.datasets.sides import pair_columns


class TranslatorVerbs:
    """Every method takes raw text, and tokenizes it as training did. Lines are a list, or the `Path` of a file."""

    def __init__(self, config: ConfigDict, folder: Path, searcher: Searcher) -> None:
        self.config, self._folder, self._searcher, self._codecs = config, folder, searcher, searcher.codecs
        self._source_watch, self._target_watch = map(UnknownWatch, searcher.codecs)
        self._warned_of_length = False
        self._fused: tuple[Any, Fusion | None] = None, None

    def translate(self, lines: str | Iterable[str] | Path, **options: Any) -> Any:
        """The best translation of one line, or a list for many. The options are those of `search`."""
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
        """For each line, up to `nbest` translations, best first. Unset options are as the run's `decode.*` keys.

        `lm` is a language model's folder, or what `jaxlm.load` gave for it. `attention` is a picture to write.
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
                        f"Warning: {name}, line {number} has over {self._searcher.longest:,} tokens. Such lines are "
                        "translated in parts; a sentence on each line gives better results."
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
            target = self._codecs.target
            ending = target.tokenizer.file_ending
            tokenizer = self._folder / f"tokenizer{ending}" if ending else target.tokenizer.name
            advice = f"train one with --config.data.vocabulary={self._folder} --config.data.tokenizer={tokenizer}"
            fusion = Fusion(_language_model(lm) if isinstance(lm, str | Path) else lm, target, advice)
            if hasattr(fusion.network, "params") != hasattr(self._searcher, "params"):
                raise UsageError("a run folder and an export cannot be fused; give two run folders, or two exports")
            self._fused = lm, fusion
        return None if lm is None else fusion

    def score(self, pairs: Any, targets: Any = None, *, batch_size: int | None = None, **reading: str | None) -> Any:
        """The score of one source and its target, or a list for many, given as pairs or as sources and targets."""
        scores = list(self.iter_scores(pairs, targets, batch_size=batch_size, **reading))
        is_alone = self._is_one(pairs, reading.get("text_column")) or (targets is None and is_pair(pairs))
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
        """The same, in bounded memory. A pair is a tuple, a table's row, or a line with a tab between its sides."""
        check_positive("the batch size", batch_size)
        found, name, caught_up = given_pairs(pairs, targets, DataSettings.of(self.config), format, text_column)
        return score_pairs(self._searcher, found, batch_size, self._target_watch.of(name), caught_up)


def _drawing(found: Iterator[list[Translation]], path: Path) -> Iterator[list[Translation]]:
    drawn: list[Translation] = []
    for ranked in found:
        if len(drawn) < heat_maps.MOST_MAPS and ranked[0].source_tokens and ranked[0].attention is not None:
            drawn.append(ranked[0])
        yield ranked
    if not drawn:
        raise UsageError(f"{path} was not written, as every line is blank or was cut into parts; give a sentence")
    heat_maps.write_heat_maps(path, drawn)


def _language_model(place: str | Path) -> Any:
    if is_portable(place):
        return open_portable(Path(place).expanduser(), PORTABLE)
    from jaxlm.tasks.lm.system import load_language_model

    return load_language_model(place)
