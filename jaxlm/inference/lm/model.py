"""What `jaxlm.load` returns for a language model."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive, for_caller, log
from jaxlm.inference.inputs import checked_text, given_lines, is_one, open_input
from jaxlm.inference.lm import evaluation, generation, minimal_pairs, surprisal
from jaxlm.inference.lm.scoring import score_lines
from jaxlm.inference.lm.suggesting import Suggester, Suggestion
from jaxlm.inference.model import Model
from jaxlm.inference.origin import Origin
from jaxlm.inference.unknown_words import SpellingWatch
from jaxlm.speech import rescoring
from jaxlm.speech.arpa import Arpa
from jaxlm.speech.casing import in_models_case
from jaxlm.speech.decoding import Decoder, Recipe
from jaxlm.speech.nbest import from_table, open_source, read_nbest
from jaxlm.speech.ngram_mixing import Mixture, line_scorer
from jaxlm.speech.references import check_references, read_references
from jaxlm.speech.streaming import Stream
from jaxlm.store.progress import Metrics, Tree
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.vocabulary import labels_in_order, read_labels
from jaxlm.text.predictor import State, rows_of, start_id
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.sources import Input, Source
from jaxlm.text.records.writing.answers import write_with_columns
from jaxlm.text.scores import LineScore, score_documents
from jaxlm.text.word_reader import WordReader

# Off, tuned on the validation split, or with these settings.
Option = bool | Mapping[str, float]
Labels = str | Path | Sequence[str] | Mapping[str, int]
Hotwords = str | Path | Iterable[str]


def checked_places(given: Any, size: int, name: str) -> np.ndarray:
    """Ids, or rows of a state. An array would wrap or clip one that is out of range."""
    places = np.asarray(given)
    if places.ndim != 1 or (places.size and places.dtype.kind not in "iu"):
        raise UsageError(f"the {name} must be a flat list of whole numbers")
    outside = places[(places < 0) | (places >= size)]
    if outside.size:
        raise UsageError(f"the {name} must be from 0 to {size - 1:,}, but one is {outside[0]}")
    return places.astype(np.int32)


def _is_traced(*values: Any) -> bool:
    """Whether any of them is a stand-in of `jax.jit`, or of another of JAX's transformations."""
    jax = sys.modules.get("jax")
    if jax is None:
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


class LanguageModel(Model):
    """A stream or sentence model. Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        vocabulary = self._processor.vocabulary
        self.tokens = tuple(vocabulary.tokens)
        self.start_id = start_id(self.config, vocabulary)
        self.end_id = vocabulary.end
        self.unknown_id = vocabulary.unknown
        self._watch = SpellingWatch(self._processor)
        self._frequencies = Frequencies.load(origin.folder)
        self._kept_arpa: tuple[Any, Arpa] | None = None
        self._kept_readers: dict[bool, WordReader] = {}
        self._suggester = Suggester()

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
        models = self._ensemble(with_)
        networks = [model._backend for model in models]
        watch = self._watch.of(given.name)
        mixture = self._mixture(ngram, ngram_share, models)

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
            self._reader(), self._watch, frequencies, source, by, order, text_column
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
        """A run that stored none can count its text, for as long as that is in place."""
        if self._frequencies is None:
            with contextlib.suppress(UsageError):
                corpus = self._origin.own_text.split(self._processor, "train")
                if self._origin.own_text.was_trained_on(corpus):
                    counted = Frequencies.count(corpus, self._processor.tokenizer)
                    data = DataSettings.of(self.config)
                    self._frequencies = counted.without_rare(data, self._processor.vocabulary)
        return self._frequencies

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        cache: Option = False,
        dynamic: Option = False,
        format: str | None = None,
        text_column: str | None = None,
        ngram: str | Path | None = None,
        ngram_share: float | None = None,
        pairs: Any = None,
        with_: Any = (),
    ) -> Metrics:
        """Measure how well the model predicts a text.

        Args:
            *texts: Files' names, a list of lines or a data frame. By default, the run's test split.
            batch_size: The most rows at a time.
            cache: Add the neural cache: True to tune it on the validation split, or its settings.
            dynamic: Learn from the text once it is scored: True or the settings, likewise.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            ngram: An ARPA file, whose probabilities are mixed in.
            ngram_share: Its share, from 0 to 1. By default that is tuned on the validation split.
            pairs: Minimal pairs, in place of a text: a file or folder, a list of them, or a data
                frame. `text_column` may then name the good and the bad column.
            with_: Other loaded models with the same tokens, whose probabilities are averaged in.

        Returns:
            What `jaxlm eval` prints, with `loss`, `perplexity`, `bits_per_byte` and `tokens`; or
            for pairs, `accuracy`.

        Raises:
            UsageError: A file cannot be read, or the run's own data is needed and has changed or
                gone.
        """
        check_positive("the batch size", batch_size)
        if pairs is not None:
            if texts or cache or dynamic or ngram or with_:
                raise UsageError(
                    "--pairs takes no other text, --cache, --dynamic, --ngram or --with"
                )
            return self._judge_pairs(pairs, format, text_column)
        models = self._ensemble(with_)
        if batch_size not in (None, 1) and (cache or dynamic or ngram or models[1:]):
            raise UsageError(
                "--cache, --dynamic, --ngram and --with read the text in its own order; "
                "leave out --batch-size"
            )
        corpus = self._text_to_measure(texts, format=format, text_column=text_column)
        mixture = self._mixture(ngram, ngram_share, models)
        SpellingWatch.check(self._processor, corpus)
        if cache or dynamic:
            return self._origin.evaluate(models, corpus, cache, dynamic, mixture)
        readings = [evaluation.read_text(model._backend, corpus, batch_size) for model in models]
        return evaluation.measure(self._processor, corpus, readings, mixture)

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
            if not isinstance(other, LanguageModel):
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
            if self.config.data.backwards or other.config.data.backwards:
                raise UsageError("a model that reads backwards cannot be averaged; leave it out")
        return [self, *others]

    def _mixture(
        self, ngram: str | Path | None, share: float | None, models: Sequence["LanguageModel"]
    ) -> Mixture | None:
        if ngram is None:
            if share is not None:
                raise UsageError(
                    "there is a share for an n-gram model, but no such model; "
                    "name its file with --ngram"
                )
            return None
        if self.config.data.backwards:
            raise UsageError(
                "this model reads backwards, so only rescore can mix an n-gram model with it"
            )
        mixture = Mixture(self._arpa(ngram), self._processor, share or 0.0)
        if share is None:
            mixture.tune([model._backend for model in models], self._validation_text())
            log.warning(for_caller(f"Tuned on the validation set: --ngram-share={mixture.share:g}"))
        return mixture

    def _validation_text(self) -> Corpus:
        if self._origin.is_export:
            raise UsageError(
                "an export has no validation text to tune on; give --ngram-share, as eval prints it"
            )
        return self._origin.own_text.split(self._processor, "valid")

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
            if not self.config.data.backwards:
                lines = in_models_case(self._reader, self._processor, lines)
            return self.iter_scores(lines)

        return rescoring.rescore(hypotheses, score, weights or {}, references, tune, beside)

    def decode_ctc(
        self,
        logits: Any,
        labels: Labels,
        *,
        beam: int = 25,
        weights: Mapping[str, float] | None = None,
        hotwords: Hotwords = (),
        references: str | Path | Mapping[str, str] | None = None,
        tune: bool = False,
    ) -> rescoring.Rescored:
        """Search a CTC model's output with this model.

        Args:
            logits: An array of (frames, labels), a list or dictionary of them, a .npy or .npz file,
                or a folder.
            labels: The columns' names, or a vocab.json or tokens.txt.
            beam: The most prefixes to keep.
            weights: Any of lm, length, unknown and hotword.
            hotwords: Names and phrases to favour: a list, or a file with one on each line.
            references: The right transcripts, as a file or by utterance. They give the error rates.
            tune: Choose the weights that give the fewest word errors.

        Returns:
            A `Rescored`, whose `best` has each utterance's transcript, and `words` their times.

        Raises:
            UsageError: The labels do not fit the logits, or this model reads backwards.
        """
        if not isinstance(logits, Iterable | Path):
            raise UsageError(
                f"expected a file's name or arrays of logits, not {type(logits).__name__}"
            )
        recipe = self._recipe(labels, beam, weights, hotwords)
        # It is read more than once.
        logits = list(logits) if isinstance(logits, Iterator) else logits
        decoder = Decoder(recipe, logits)
        if isinstance(references, str | Path):
            references = read_references(references, decoder.greedy.keys())
        check_references(references, decoder.greedy, tune)
        return decoder.decode(references, tune)

    def ctc_stream(
        self,
        labels: Labels,
        *,
        beam: int = 25,
        weights: Mapping[str, float] | None = None,
        hotwords: Hotwords = (),
    ) -> Stream:
        """Search a CTC model's output as it comes, exactly as `decode_ctc` would search it whole.

        Args:
            labels: As for `decode_ctc`.
            beam: Likewise.
            weights: Likewise.
            hotwords: Likewise.

        Returns:
            A `Stream`, to `feed` with frames and then `finish`.

        Raises:
            UsageError: The labels or the hotwords cannot be read.
        """
        return Stream(self._recipe(labels, beam, weights, hotwords))

    def _recipe(
        self, labels: Labels, beam: int, weights: Mapping[str, float] | None, hotwords: Hotwords
    ) -> Recipe:
        if isinstance(labels, str | Path):
            named = read_labels(labels), str(labels)
        else:
            named = labels_in_order(labels, "the list of labels"), "the list of labels"
        hotwords = Path(hotwords) if isinstance(hotwords, str) else hotwords
        phrases = given_lines(hotwords, self._table_settings).items
        checked = [checked_text(phrase, Place("the hotwords")) for phrase in phrases]
        return Recipe(self._reader, named, beam, weights or {}, checked)

    def generate(
        self,
        prompt: str = "",
        *,
        samples: int = 1,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        max_tokens: int = 100,
        lines: int = 1,
        allow_unknown: bool = False,
    ) -> list[str]:
        """Sample text that carries on from a prompt.

        Args:
            prompt: The text to start from. Its last word may be unfinished.
            samples: How many to draw.
            temperature: Lower is safer, and 0 takes the likeliest token.
            top_k: Draw from this many of the likeliest tokens.
            top_p: Draw from the fewest tokens that hold this probability.
            seed: Another seed gives other samples.
            max_tokens: The most new tokens in a sample.
            lines: The lines in a sample.
            allow_unknown: Let the unknown token be drawn.

        Returns:
            The samples, each with the prompt.

        Raises:
            UsageError: The prompt is not one text, or an option is out of range.
        """
        if not is_one(prompt, self.config.data.text_column):
            raise UsageError(f"the prompt must be one text, not {type(prompt).__name__}")
        (text,), _, _ = given_lines(prompt, DataSettings.of(self.config))
        how = generation.Sampling(temperature, top_k, top_p, max_tokens, lines, allow_unknown)
        return generation.generate(
            self._backend, self._processor, self._reader, text, how, samples, seed
        )

    def suggest(self, text: str, count: int = 5) -> list[Suggestion]:
        """Find the likeliest words to come next after a space, or else to complete the last word.

        The model reads only what has been added since a recent call.

        Args:
            text: What has been typed. Only its last line counts.
            count: The most words to give.

        Returns:
            Each `word` with its `probability` after the words before it, likeliest first.

        Raises:
            UsageError: It is not text, or this model reads backwards.
        """
        check_positive("the count", count)
        return self._suggester(self._reader(), checked_text(text, Place("the text")), count)

    def _reader(self, tries_cases: bool = False) -> WordReader:
        """It is kept for as long as the weights stay the same."""
        backend = self._backend
        kept = self._kept_readers.get(tries_cases)
        if kept is None or kept.network is not backend:
            kept = WordReader(backend, self._processor, tries_cases)
            self._kept_readers[tries_cases] = kept
        return kept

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

    def initial_state(self, batch_size: int) -> State:
        """The state before any input. Step it first with `start_id`.

        Args:
            batch_size: The number of rows.

        Returns:
            Arrays whose first axis has that many rows.
        """
        return self._backend.initial_state(batch_size)

    def step(self, state: State, tokens: ArrayLike, params: Tree = None) -> tuple[Any, State]:
        """Read one token in each row.

        Args:
            state: What `initial_state`, `reorder` or the last step gave.
            tokens: An id for each row.
            params: Weights in place of its own. Under `jax.jit`, pass them through your function,
                or they are compiled into it.

        Returns:
            The next token's log-probabilities, as (rows, vocabulary), and the new state.

        Raises:
            UsageError: An id is outside the vocabulary. Under `jax.jit`, its row gets NaN instead.
        """
        if not _is_traced(tokens):
            tokens = checked_places(tokens, len(self.tokens), "ids")
            if state and len(tokens) != len(state[0]):
                raise UsageError(f"the state has {len(state[0])} rows; give one id for each")
        if params is None and not _is_traced(state, tokens):
            return self._backend.advance(state, tokens)
        backend = self._jax_backend
        return backend.step(backend.params if params is None else params, state, tokens)

    def reorder(self, state: State, rows: ArrayLike) -> State:
        """Choose rows of a state, as a beam needs.

        Args:
            state: What `initial_state` or `step` gave.
            rows: For each new row, the old one. Rows may repeat or be dropped.

        Returns:
            The new state.

        Raises:
            UsageError: The state has no such row. Under `jax.jit`, the new row gets NaN instead.
        """
        if state and not _is_traced(rows):
            rows = checked_places(rows, len(state[0]), "rows")
        if _is_traced(state, rows):
            return self._jax_backend.reorder(state, rows)
        return rows_of(state, rows)

    def export(
        self, out: str | Path, format: str | None = None, *, int8: bool = False
    ) -> list[Path]:
        """Write the model for other tools.

        Args:
            out: The file to write, which gets the vocabulary beside it; or a portable folder.
            format: portable, safetensors, stablehlo, onnx, sherpa-offline or sherpa-streaming; or
                word2vec or word2vec-binary, for the embedding alone. By default, as `out` ends.
            int8: Make a portable export smaller and quicker, at a small cost that is logged.

        Returns:
            The files that were written.

        Raises:
            UsageError: The format is unknown or does not suit this model, or a file is in the way.
        """
        return self._origin.export(self, out, format, int8)
