"""The verbs that a language model has both as a run folder and as a portable export. Nothing here imports JAX."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, check_positive, log
from jaxlm.formats.arpa import Arpa
from jaxlm.formats.ctc import Alphabet
from jaxlm.formats.nbest import from_objects, read_nbest
from jaxlm.tasks.common.inputs import checked_text, given_lines, is_one
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.common.unknown_words import SpellingWatch
from jaxlm.tasks.lm import rescoring
from jaxlm.tasks.lm.decoding import Decoder
from jaxlm.tasks.lm.error_rates import check_references
from jaxlm.tasks.lm.ngram_mixing import Mixture, line_scorer
from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.tasks.lm.references import read_references
from jaxlm.tasks.lm.scoring import score_lines
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.token_list import labels_in_order, read_labels
from jaxlm.text.readers.decoding import read_lines
from jaxlm.text.readers.sources import frame_rows
from jaxlm.text.readers.streams import find_files


class LanguageModelVerbs:
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, codec: Codec, network: Predictor) -> None:
        self.config, self._codec, self._network = config, codec, network
        self.tokens = tuple(codec.vocabulary.tokens)
        self.start_id, self.end_id, self.unknown_id = network.start, codec.vocabulary.end, codec.vocabulary.unknown
        self._watch = SpellingWatch(codec)
        self._kept_arpa: tuple[Any, Arpa] | None = None

    @overload
    def score(
        self, lines: str | Mapping[str, Any], *, context: bool = ..., batch_size: int | None = ..., **reading: Any
    ) -> LineScore: ...
    @overload
    def score(
        self, lines: Iterable[str] | Path, *, context: bool = ..., batch_size: int | None = ..., **reading: Any
    ) -> list[LineScore]: ...
    def score(self, lines: Any, *, context: bool = False, batch_size: int | None = None, **reading: Any) -> Any:
        """The score of one line, or a list for many or for a `Path`. Each starts afresh, unless `context` is set."""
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
        """The same, in bounded memory. `format` and `text_column` say how to read a `Path`.

        `ngram` is an ARPA file to mix in. Unless its share is given, that is tuned on the validation split.
        """
        check_positive("the batch size", batch_size)
        lines, name, caught_up = given_lines(lines, DataSettings.of(self.config), format, text_column)
        scores = score_lines(self._network, self._watch.of(name), lines, context, batch_size, caught_up)
        return map(mixture.line, scores) if (mixture := self._mixture(ngram, ngram_share)) else scores

    def _arpa(self, path: str | Path) -> Arpa:
        """The last one is kept, for as long as its file is unchanged."""
        file = find_files(path)[0]
        stamp = str(path), file.path.stat().st_mtime_ns
        if (kept := self._kept_arpa) is None or kept[0] != stamp:
            self._kept_arpa = kept = stamp, Arpa(str(path), read_lines(path))
        return kept[1]

    def _mixture(self, ngram: str | Path | None, share: float | None) -> Mixture | None:
        if ngram is None:
            if share is not None:
                raise UsageError("there is a share for an n-gram model, but no such model; name its file with --ngram")
            return None
        if self._network.backwards:
            raise UsageError("this model reads backwards, so only rescore can mix an n-gram model with it")
        mixture = Mixture(self._arpa(ngram), self._codec, share or 0.0)
        if share is None:
            mixture.tune(self._network, self._validation_text())
            log.warning(f"Tuned on the validation text: --ngram-share={mixture.share:g}")
        return mixture

    def _validation_text(self) -> Corpus:
        raise UsageError("an export has no validation text to tune on; give --ngram-share, as eval prints it")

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
        """Rank a list again. It is a file or folder, or objects as in the JSON Lines form.

        `weights` may set score, acoustic, graph, old_lm, lm, length, unknown and ngram. `costs` names Kaldi's acoustic,
        graph and old_lm files, and `ngram` an ARPA file. With references, the result has error rates, and `tune` picks
        the weights that lower them.
        """
        if unknown := set(costs or {}) - {"acoustic", "graph", "old_lm"}:
            raise UsageError(f"there is no cost called {unknown.pop()}; choose from acoustic, graph, old_lm")
        if isinstance(nbest, str | Path):
            hypotheses = read_nbest(nbest, format, costs or {})
        elif isinstance(nbest, Iterable):
            items = [nbest] if isinstance(nbest, Mapping) else frame_rows(nbest)
            hypotheses = list(from_objects((Place("the list", n, "item"), item) for n, item in enumerate(items, 1)))
        else:
            raise UsageError(f"expected a file's name or hypotheses, not {type(nbest).__name__}")
        if isinstance(references, str | Path):
            references = read_references(references, {h.utterance for h in hypotheses})
        elif references is None:
            references = {h.utterance: h.reference for h in hypotheses if h.reference is not None} or None
        beside = None if ngram is None else line_scorer(self._arpa(ngram), self._codec)
        return rescoring.rescore(hypotheses, self.iter_scores, weights or {}, references, tune, beside)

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
        """Search a CTC model's output with this model. The result and the last three options are as for `rescore`.

        `logits` is an array of (frames, labels), a list or dictionary of them, a .npy or .npz file, or a folder.
        `labels` names the columns, and may be a vocab.json or tokens.txt. `weights` may set lm, length and unknown.
        """
        check_positive("the beam", beam)
        if not isinstance(logits, Iterable | Path):
            raise UsageError(f"expected a file's name or arrays of logits, not {type(logits).__name__}")
        name = str(labels) if isinstance(labels, str | Path) else "the list of labels"
        labels = read_labels(labels) if isinstance(labels, str | Path) else labels_in_order(labels, name)
        logits = list(logits) if isinstance(logits, Iterator) else logits  # It is read more than once.
        decoder = Decoder(self._network, self._codec, logits, Alphabet.of(labels, name), beam)
        if isinstance(references, str | Path):
            references = read_references(references, decoder.greedy.keys())
        check_references(references, decoder.greedy, tune)
        return decoder.decode(weights or {}, references, tune)

    def encode(self, text: str) -> list[int]:
        """A line's ids, without its start and end."""
        place = Place("the text")
        return self._codec.ids(self._codec.tokenizer(checked_text(text, place)), place).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        return self._codec.tokenizer.decode(self._codec.tokens(ids))

    def initial_state(self, batch_size: int) -> Any:
        """The state before any input. Step it first with `start_id`."""
        return self._network.initial_state(batch_size)
