"""What a language model does both as a run folder and as a portable export.

Nothing here imports JAX.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, check_positive, log
from jaxlm.onnx.portable import GRAPH, Session
from jaxlm.speech import rescoring
from jaxlm.speech.alphabet import Alphabet
from jaxlm.speech.arpa import Arpa
from jaxlm.speech.decoding import Decoder, first_utterance
from jaxlm.speech.nbest import from_objects, read_nbest
from jaxlm.speech.ngram_mixing import Mixture, line_scorer
from jaxlm.speech.references import check_references, read_references
from jaxlm.tasks.common.inputs import CaughtUp, checked_text, given_lines, in_groups, is_one
from jaxlm.tasks.common.pickling import Picklable
from jaxlm.tasks.common.unknown_words import SpellingWatch, warn_of_case
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary, labels_in_order, read_labels
from jaxlm.text.predictor import Predictor, read_in_sequence, read_independently
from jaxlm.text.readers.decoding import read_lines
from jaxlm.text.readers.sources import frame_rows
from jaxlm.text.readers.streams import find_files
from jaxlm.text.scores import LineScore

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.
_LINE_TOKENS = 4  # A line takes as much memory as this many more.
_MOST_LOGITS = 2**23  # In one run of the graph, which bounds its memory.
_FEWEST_TOKENS = 64  # Unless that would leave the products too small to be quick.

State = tuple[np.ndarray, ...]


def score_lines(
    network: Predictor,
    watch: SpellingWatch,
    lines: Iterable[str],
    context: bool,
    batch_size: int | None,
    caught_up: CaughtUp,
) -> Iterator[LineScore]:
    if context and network.backwards:
        raise UsageError(
            "this model reads backwards, so it cannot carry context on from one line to the next"
        )
    state = network.initial_state(1)
    processor = watch.processor
    encoded = ((line, *watch.line(line, number)) for number, line in enumerate(lines, 1))
    for group in in_groups(
        encoded, caught_up, GROUP_TOKENS, lambda line: len(line[1]) + _LINE_TOKENS
    ):
        watch.end_group()
        framed = [network.framed(ids) for _, _, ids in group]
        if context:
            found, state = read_in_sequence(network, framed, state)
        else:
            found = read_independently(network, framed, batch_size)
        for (line, tokens, ids), log_probs in zip(group, found, strict=True):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            yield LineScore.of(processor, line.removesuffix("\n"), tokens, ids, log_probs)
    watch.end_input()


class LanguageModelMethods(Picklable):
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, processor: TextProcessor, network: Predictor) -> None:
        self.config = config
        self._processor = processor
        self._network = network
        self.tokens = tuple(processor.vocabulary.tokens)
        self.start_id = network.start
        self.end_id = processor.vocabulary.end
        self.unknown_id = processor.vocabulary.unknown
        self._watch = SpellingWatch(processor)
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
        """Find the probability of each line.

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

        Returns:
            A `LineScore` for each line, in order.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        check_positive("the batch size", batch_size)
        lines, name, caught_up = given_lines(
            lines, DataSettings.of(self.config), format, text_column
        )
        scores = score_lines(
            self._network, self._watch.of(name), lines, context, batch_size, caught_up
        )
        mixture = self._mixture(ngram, ngram_share)
        return map(mixture.line, scores) if mixture else scores

    def _arpa(self, path: str | Path) -> Arpa:
        """The last one is kept, for as long as its file is unchanged."""
        file = find_files(path)[0]
        stamp = str(path), file.path.stat().st_mtime_ns
        kept = self._kept_arpa
        if kept is None or kept[0] != stamp:
            self._kept_arpa = kept = stamp, Arpa(str(path), read_lines(path, marks=True))
        return kept[1]

    def _mixture(self, ngram: str | Path | None, share: float | None) -> Mixture | None:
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
            mixture.tune(self._network, self._validation_text())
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
            items = [nbest] if isinstance(nbest, Mapping) else frame_rows(nbest)
            hypotheses = list(
                from_objects(
                    (Place("the list", n, "item"), item) for n, item in enumerate(items, 1)
                )
            )
        else:
            raise UsageError(f"expected a file's name or hypotheses, not {type(nbest).__name__}")
        if isinstance(references, str | Path):
            references = read_references(references, {h.utterance for h in hypotheses})
        elif references is None:
            references = {
                h.utterance: h.reference for h in hypotheses if h.reference is not None
            } or None
        beside = None if ngram is None else line_scorer(self._arpa(ngram), self._processor)
        return rescoring.rescore(
            hypotheses, self.iter_scores, weights or {}, references, tune, beside
        )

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
        warn_of_case(
            self._processor,
            itertools.islice(decoder.greedy.values(), 100),
            "the recogniser's output",
        )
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
        """
        return self._processor.tokenizer.decode(self._processor.tokens(ids))

    def initial_state(self, batch_size: int) -> Any:
        """The state before any input. Step it first with `start_id`.

        Args:
            batch_size: The number of rows.

        Returns:
            Arrays whose first axis has that many rows.
        """
        return self._network.initial_state(batch_size)


class OnnxPredictor(Predictor):
    shapes: tuple[tuple[int, int], ...] = ((64, 12), (1, 64))

    def __init__(
        self, session: Session, vocabulary: Vocabulary, stream: bool, backwards: bool
    ) -> None:
        super().__init__(vocabulary, stream, backwards)
        self._session = session
        if "distributions" in session.inputs:  # Then a token has few logits.
            self.shapes = ((256, 8), *self.shapes)
            self._most_tokens = 2048
        else:
            self._most_tokens = max(_MOST_LOGITS // len(vocabulary), _FEWEST_TOKENS)

    def initial_state(self, rows: int) -> State:
        return tuple(
            np.zeros((rows, self._session.inputs[name][1]), np.float32)
            for name in self._session.state
        )

    def advance(self, state: State, tokens: np.ndarray) -> tuple[np.ndarray, State]:
        ids = tokens[:, None]
        ones = np.ones_like(tokens)
        log_probs, *new = self._session(["log_probs"], state, ids=ids, targets=ids, lengths=ones)
        return log_probs, tuple(new)

    def read(
        self,
        state: State,
        inputs: np.ndarray,
        targets: np.ndarray,
        lengths: np.ndarray,
        workload: int = 0,
    ) -> tuple[np.ndarray, State]:
        """Any shape will do here, so the rows and columns that are all padding are left out."""
        log_probs = np.zeros(inputs.shape, np.float32)
        state = self.map_state(np.copy, state)
        live = np.flatnonzero(lengths)
        time = int(lengths.max())
        runs = -(-len(live) * time // self._most_tokens)
        for rows in np.array_split(live, min(runs, len(live))) if runs else ():
            given = {
                "ids": inputs[rows, :time],
                "targets": targets[rows, :time],
                "lengths": lengths[rows],
                "distributions": [0],
            }
            found, *new = self._session(["target_log_probs"], self.rows_of(state, rows), **given)
            row, column = np.nonzero(np.arange(time) < lengths[rows, None])
            log_probs[rows[row], column] = found
            for whole, part in zip(state, new, strict=True):
                whole[rows] = part
        return log_probs, state

    def map_state(self, function: Callable[..., Any], *states: State) -> State:
        return tuple(map(function, *states))


class PortableLanguageModel(LanguageModelMethods):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        processor = TextProcessor.load(folder)
        stream = config.task == "awd"
        super().__init__(
            config,
            processor,
            OnnxPredictor(
                Session(folder / GRAPH), processor.vocabulary, stream, config.data.backwards
            ),
        )

    def step(self, state: State, tokens: ArrayLike) -> tuple[np.ndarray, State]:
        """Read one token in each row.

        Args:
            state: What `initial_state`, `reorder` or the last step gave.
            tokens: An id for each row.

        Returns:
            The next token's log-probabilities, as (rows, vocabulary), and the new state.
        """
        return self._network.advance(state, np.asarray(tokens))

    def reorder(self, state: State, rows: ArrayLike) -> State:
        """Choose rows of a state, as a beam needs.

        Args:
            state: What `initial_state` or `step` gave.
            rows: For each new row, the old one. Rows may repeat or be dropped.

        Returns:
            The new state.
        """
        return self._network.rows_of(state, np.asarray(rows))
