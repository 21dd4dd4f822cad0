"""What a language model does both as a run folder and as a portable export.

Nothing here imports JAX.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive, log
from jaxlm.speech import rescoring
from jaxlm.speech.alphabet import Alphabet
from jaxlm.speech.arpa import Arpa
from jaxlm.speech.casing import in_models_case
from jaxlm.speech.decoding import Decoder, first_utterance
from jaxlm.speech.nbest import from_table, open_source, read_nbest
from jaxlm.speech.ngram_mixing import Mixture, line_scorer
from jaxlm.speech.references import check_references, read_references
from jaxlm.tasks.common.inputs import (
    CaughtUp,
    checked_text,
    given_lines,
    in_groups,
    is_one,
    open_input,
)
from jaxlm.tasks.common.pickling import Picklable
from jaxlm.tasks.common.unknown_words import SpellingWatch
from jaxlm.tasks.lm import minimal_pairs, surprisal
from jaxlm.text.averaging import mean_of
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import labels_in_order, read_labels
from jaxlm.text.lookahead import Boundaries, Expected, Lookahead
from jaxlm.text.predictor import Predictor, read_in_sequence, read_independently
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.sources import Input, Source
from jaxlm.text.records.writing.answers import write_with_columns
from jaxlm.text.scores import LineScore, score_documents

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.
_LINE_TOKENS = 4  # A line takes as much memory as this many more.


class _MeanLookahead(Lookahead):
    """The chance that a word is over is the networks' mean. The entropies are the first's."""

    def __init__(
        self, networks: Sequence[Predictor], starts: Any, lines: list[np.ndarray], states: list[Any]
    ) -> None:
        pairs = zip(networks, states, strict=True)
        self._each = [Lookahead(network, starts, lines, state) for network, state in pairs]

    def __getitem__(self, index: int) -> Expected:
        found = [one[index] for one in self._each]
        return found[0]._replace(boundaries=mean_of([one.boundaries for one in found]))


def score_lines(
    networks: Sequence[Predictor],
    watch: SpellingWatch,
    lines: Iterable[str],
    context: bool,
    batch_size: int | None,
    caught_up: CaughtUp,
) -> Iterator[LineScore]:
    """With several networks, each token has the mean of their probabilities."""
    network = networks[0]
    if context and network.backwards:
        raise UsageError(
            "this model reads backwards, so it cannot carry context on from one line to the next"
        )
    states = [one.initial_state(1) for one in networks]
    processor = watch.processor
    encoded = ((line, *watch.line(line, number)) for number, line in enumerate(lines, 1))
    for group in in_groups(
        encoded, caught_up, GROUP_TOKENS, lambda line: len(line[1]) + _LINE_TOKENS
    ):
        watch.end_group()
        framed = [network.framed(ids) for _, _, ids in group]
        starts = None if network.backwards else processor.word_starts
        first_states = states if context else [None] * len(states)
        ahead = _MeanLookahead(networks, starts, framed, first_states)
        if context:
            read = [
                read_in_sequence(one, framed, s) for one, s in zip(networks, states, strict=True)
            ]
            each = [log_probs for log_probs, _ in read]
            states = [state for _, state in read]
        else:
            each = [read_independently(one, framed, batch_size) for one in networks]
        found = list(map(mean_of, zip(*each, strict=True))) if len(each) > 1 else each[0]
        for index, ((line, tokens, ids), log_probs) in enumerate(zip(group, found, strict=True)):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            boundaries = None if starts is None else Boundaries(ahead, index)
            text = line.removesuffix("\n")
            yield LineScore.of(processor, text, tokens, ids, log_probs, _boundaries=boundaries)
    watch.end_input()


def checked_places(given: Any, size: int, name: str) -> np.ndarray:
    """Ids, or rows of a state. An array would wrap or clip one that is out of range."""
    places = np.asarray(given)
    if places.ndim != 1 or (places.size and places.dtype.kind not in "iu"):
        raise UsageError(f"the {name} must be a flat list of whole numbers")
    outside = places[(places < 0) | (places >= size)]
    if outside.size:
        raise UsageError(f"the {name} must be from 0 to {size - 1:,}, but one is {outside[0]}")
    return places.astype(np.int32)


class LanguageModelMethods(Picklable):
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(
        self, config: ConfigDict, folder: Path, processor: TextProcessor, network: Predictor
    ) -> None:
        self.config = config
        self._processor = processor
        self._network = network
        self.tokens = tuple(processor.vocabulary.tokens)
        self.start_id = network.start
        self.end_id = processor.vocabulary.end
        self.unknown_id = processor.vocabulary.unknown
        self._watch = SpellingWatch(processor)
        self._frequencies = Frequencies.load(folder)
        self._kept_arpa: tuple[Any, Arpa] | None = None

    @overload
    def score(
        self,
        lines: str | Mapping[str, Any],
        *,
        context: bool = ...,
        batch_size: int | None = ...,
        **reading: Any,
    ) -> LineScore: ...
    @overload
    def score(
        self,
        lines: Iterable[str] | Path,
        *,
        context: bool = ...,
        batch_size: int | None = ...,
        **reading: Any,
    ) -> list[LineScore]: ...
    def score(
        self, lines: Any, *, context: bool = False, batch_size: int | None = None, **reading: Any
    ) -> Any:
        """Find the probability of each line or record.

        A text of several lines has the sum of their log-probabilities, blank lines aside.

        Args:
            lines: One text or record; or a list, iterator or data frame of them; or the `Path` of a
                file.
            context: Carry the state on from each line to the next. Otherwise each starts afresh.
            batch_size: The most rows at a time.
            **reading: The other options of `iter_scores`.

        Returns:
            A `LineScore` for one line, or a list of them for many.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        scores = list(self.iter_scores(lines, context=context, batch_size=batch_size, **reading))
        text_column = reading.get("text_column") or self.config.data.text_column
        return scores[0] if is_one(lines, text_column) else scores

    def iter_scores(
        self,
        lines: Iterable[str] | Path,
        *,
        context: bool = False,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        ngram: str | Path | None = None,
        ngram_share: float | None = None,
        with_: Any = (),
    ) -> Iterator[LineScore]:
        """Score any number of lines in bounded memory.

        Args:
            lines: As for `score`.
            context: Carry the state on from each line to the next. Otherwise each starts afresh.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            ngram: An ARPA file, whose probabilities are mixed in.
            ngram_share: Its share, from 0 to 1. By default that is tuned on the validation split.
            with_: Other loaded models with the same tokens, whose probabilities are averaged in.

        Returns:
            A `LineScore` for each line, in order.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        check_positive("the batch size", batch_size)
        given = given_lines(lines, DataSettings.of(self.config), format, text_column)
        networks = [model._network for model in self._ensemble(with_)]
        watch = self._watch.of(given.name)
        mixture = self._mixture(ngram, ngram_share, networks)

        def score(lines: Iterable[str]) -> Iterator[LineScore]:
            scores = score_lines(networks, watch, lines, context, batch_size, given.caught_up)
            return map(mixture.line, scores) if mixture else scores

        return score_documents(given.items, score)

    def surprisal(
        self,
        table: Any,
        by: str | Sequence[str],
        *,
        order: str | None = None,
        text_column: str | None = None,
        format: str | None = None,
        out: str | Path | None = None,
    ) -> Any:
        """Add `surprisal`, `entropy`, `unknown` and `log_frequency` to a table of words.

        Args:
            table: A pandas data frame, or a file's name. Each row is a word or a region.
            by: The columns whose values are equal in all the rows of one sentence or story.
            order: The column of positions. By default, one with a usual name, or the rows' order.
            text_column: The column of words. By default, one with a name such as `word`.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            out: Where to write a file's table. By default, standard output.

        Returns:
            A copy of the data frame with those columns, or None for a file.

        Raises:
            UsageError: A column is missing, or positions have gaps, restart or repeat with other
                words; or the tokenizer merges a row with its neighbours.
        """
        given = None
        if isinstance(table, str | os.PathLike):
            given = open_input(Path(table), self._table_settings, format, text_column or "")
            if given.files[1:] or not given.is_table:
                raise FileError(given.name, "is not one table; give a CSV file, or set --format")
            source: Source = given
        elif hasattr(table, "assign") and out is None:
            source = Source(table, self._table_settings, "the data frame", has_options=True)
        else:
            raise UsageError("expected a pandas data frame, or a file's name and any out")
        frequencies = self._word_frequencies()
        if frequencies is None:
            log.warning("Warning: this model has no word counts, so log_frequency is blank.")
        answers = surprisal.answer_rows(
            self._network, self._watch, frequencies, source, by, order, text_column
        )
        if given is None:
            return surprisal.with_columns(table, answers)
        given.data = given.data.replace(label_column=None)
        return write_with_columns(given, out, surprisal.as_columns(answers))

    @property
    def _table_settings(self) -> DataSettings:
        """For a table unlike the training text. Any file with columns is one."""
        return DataSettings.of(self.config, format="auto", text_column="", header=None)

    def _word_frequencies(self) -> Frequencies | None:
        return self._frequencies

    def _judge_pairs(self, given: Any, format: str | None, columns: str | None) -> dict[str, Any]:
        data = self._table_settings
        names = [given] if isinstance(given, str | os.PathLike) else given
        if isinstance(names, list | tuple) and all(isinstance(x, str | os.PathLike) for x in names):
            inputs = [open_input(Path(name), data, format, columns or "") for name in names]
            sources: list[Source] = [
                Input(file, one.data, True) for one in inputs for file in one.files
            ]
        else:
            sources = [Source(given, data, "the pairs", has_options=True)]
        pairs = [pair for source in sources for pair in minimal_pairs.read_pairs(source, columns)]
        if not pairs:
            raise UsageError("there are no pairs; give a table with a good and a bad column")
        return minimal_pairs.judge_pairs(pairs, self.iter_scores)

    def _arpa(self, path: str | Path) -> Arpa:
        """The last one is kept, for as long as its file is unchanged."""
        file = find_files(path)[0]
        stamp = str(path), file.url or file.path.stat().st_mtime_ns
        kept = self._kept_arpa
        if kept is None or kept[0] != stamp:
            self._kept_arpa = kept = stamp, Arpa(str(path), read_lines(path, marks=True))
        return kept[1]

    def _ensemble(self, others: Any) -> list[Any]:
        """This model, and then those to average it with."""
        others = list(others) if isinstance(others, list | tuple) else [others]
        for other in others:
            if not isinstance(other, LanguageModelMethods):
                raise UsageError("only a loaded language model can be averaged with this one")
            ours = self._processor
            theirs = other._processor
            splits_alike = theirs.tokenizer.identity() == ours.tokenizer.identity()
            is_spoken_alike = theirs.tokenizer._spoken_case == ours.tokenizer._spoken_case
            if not (splits_alike and is_spoken_alike and theirs.vocabulary == ours.vocabulary):
                raise FileError(
                    other._origin.folder,
                    "has other tokens, so it cannot be averaged with this model; train it with "
                    "the same data.tokenizer, and with data.vocabulary set to this run",
                )
            if self._network.backwards or other._network.backwards:
                raise UsageError("a model that reads backwards cannot be averaged; leave it out")
        return [self, *others]

    def _mixture(
        self, ngram: str | Path | None, share: float | None, networks: Sequence[Predictor]
    ) -> Mixture | None:
        if ngram is None:
            if share is not None:
                raise UsageError(
                    "there is a share for an n-gram model, but no such model; "
                    "name its file with --ngram"
                )
            return None
        if self._network.backwards:
            raise UsageError(
                "this model reads backwards, so only rescore can mix an n-gram model with it"
            )
        mixture = Mixture(self._arpa(ngram), self._processor, share or 0.0)
        if share is None:
            mixture.tune(networks, self._validation_text())
            log.warning(f"Tuned on the validation text: --ngram-share={mixture.share:g}")
        return mixture

    def _validation_text(self) -> Corpus:
        raise UsageError(
            "an export has no validation text to tune on; give --ngram-share, as eval prints it"
        )

    def rescore(
        self,
        nbest: str | Path | Iterable[Mapping[str, Any]],
        *,
        weights: Mapping[str, float] | None = None,
        references: str | Path | Mapping[str, str] | None = None,
        tune: bool = False,
        costs: Mapping[str, str | Path] | None = None,
        format: str = "auto",
        ngram: str | Path | None = None,
    ) -> rescoring.Rescored:
        """Rank n-best lists again.

        Args:
            nbest: A file or folder, or objects as in the JSON Lines form.
            weights: Any of score, acoustic, graph, old_lm, lm, length, unknown, spelling and ngram.
            references: The right transcripts, as a file or by utterance. They give the error rates.
            tune: Choose the weights that give the fewest word errors.
            costs: Kaldi's files, by the names acoustic, graph and old_lm.
            format: One of auto, kaldi, espnet, moses and jsonl.
            ngram: An ARPA file, which gives each hypothesis one more score.

        Returns:
            A `Rescored`, whose `best` has each utterance's new first hypothesis.

        Raises:
            UsageError: The list is malformed, a weight is unknown, or a reference is missing.
        """
        unknown = set(costs or {}) - {"acoustic", "graph", "old_lm"}
        if unknown:
            raise UsageError(
                f"there is no cost called {unknown.pop()}; choose from acoustic, graph, old_lm"
            )
        if isinstance(nbest, str | Path):
            hypotheses = read_nbest(nbest, format, costs or {}, self.tokens)
        elif isinstance(nbest, Iterable):
            items = [nbest] if isinstance(nbest, Mapping) else nbest
            hypotheses = list(from_table(open_source(items)))
        else:
            raise UsageError(f"expected a file's name or hypotheses, not {type(nbest).__name__}")
        if isinstance(references, str | Path):
            references = read_references(references, {h.utterance for h in hypotheses})
        elif references is None:
            references = {
                h.utterance: h.reference for h in hypotheses if h.reference is not None
            } or None
        beside = None if ngram is None else line_scorer(self._arpa(ngram), self._processor)

        def score(lines: Iterable[str]) -> Iterator[LineScore]:
            return self.iter_scores(in_models_case(self._network, self._processor, lines))

        return rescoring.rescore(hypotheses, score, weights or {}, references, tune, beside)

    def decode_ctc(
        self,
        logits: Any,
        labels: str | Path | Sequence[str] | Mapping[str, int],
        *,
        beam: int = 25,
        weights: Mapping[str, float] | None = None,
        references: str | Path | Mapping[str, str] | None = None,
        tune: bool = False,
    ) -> rescoring.Rescored:
        """Search a CTC model's output with this model.

        Args:
            logits: An array of (frames, labels), a list or dictionary of them, a .npy or .npz file,
                or a folder.
            labels: The columns' names, or a vocab.json or tokens.txt.
            beam: The most prefixes to keep.
            weights: Any of lm, length and unknown.
            references: The right transcripts, as a file or by utterance. They give the error rates.
            tune: Choose the weights that give the fewest word errors.

        Returns:
            A `Rescored`, whose `best` has each utterance's transcript.

        Raises:
            UsageError: The labels do not fit the logits, or this model reads backwards.
        """
        check_positive("the beam", beam)
        if not isinstance(logits, Iterable | Path):
            raise UsageError(
                f"expected a file's name or arrays of logits, not {type(logits).__name__}"
            )
        name = str(labels) if isinstance(labels, str | Path) else "the list of labels"
        labels = (
            read_labels(labels) if isinstance(labels, str | Path) else labels_in_order(labels, name)
        )
        # It is read more than once.
        logits = list(logits) if isinstance(logits, Iterator) else logits
        alphabet = Alphabet.of(labels, name, first_utterance(logits))
        decoder = Decoder(self._network, self._processor, logits, alphabet, beam)
        if isinstance(references, str | Path):
            references = read_references(references, decoder.greedy.keys())
        check_references(references, decoder.greedy, tune)
        return decoder.decode(weights or {}, references, tune)

    def encode(self, text: str) -> list[int]:
        """Turn a line into ids.

        Args:
            text: The line, as typed.

        Returns:
            Its ids, without a start or an end.

        Raises:
            UsageError: It is not text.
        """
        place = Place("the text")
        return self._processor.ids(
            self._processor.tokenizer(checked_text(text, place)), place
        ).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        """Turn ids into readable text.

        Args:
            ids: Places in `tokens`.

        Returns:
            The tokens, joined as the tokenizer joins them.

        Raises:
            UsageError: An id is outside the vocabulary.
        """
        ids = checked_places(list(ids), len(self.tokens), "ids")
        return self._processor.tokenizer.decode(self._processor.tokens(ids))

    def initial_state(self, batch_size: int) -> Any:
        """The state before any input. Step it first with `start_id`.

        Args:
            batch_size: The number of rows.

        Returns:
            Arrays whose first axis has that many rows.
        """
        return self._network.initial_state(batch_size)
