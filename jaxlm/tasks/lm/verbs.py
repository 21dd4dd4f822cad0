"""The verbs that a language model has both as a run folder and as a portable export. Nothing here imports JAX."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, overload

from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, check_positive
from jaxlm.formats.nbest import from_objects, read_nbest
from jaxlm.tasks.common.held_out import given_lines
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.lm import rescoring
from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.tasks.lm.references import read_references
from jaxlm.tasks.lm.scoring import score_lines
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.readers.decoding import read_lines


class LanguageModelVerbs:
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, codec: Codec, network: Predictor) -> None:
        self.config, self._codec, self._network = config, codec, network
        self.tokens = tuple(codec.vocabulary.tokens)
        self.start_id, self.end_id, self.unknown_id = network.start, codec.vocabulary.end, codec.vocabulary.unknown

    @overload
    def score(  # type: ignore[overload-overlap]
        self, lines: str, *, context: bool = ..., batch_size: int | None = ..., **reading: str | None
    ) -> LineScore: ...
    @overload
    def score(
        self, lines: Iterable[str] | Path, *, context: bool = ..., batch_size: int | None = ..., **reading: str | None
    ) -> list[LineScore]: ...
    def score(self, lines: Any, *, context: bool = False, batch_size: int | None = None, **reading: str | None) -> Any:
        """The score of one line, or a list for many or for a `Path`. Each starts afresh, unless `context` is set."""
        scores = list(self.iter_scores(lines, context=context, batch_size=batch_size, **reading))
        return scores[0] if isinstance(lines, str) else scores

    def iter_scores(
        self,
        lines: Iterable[str] | Path,
        *,
        context: bool = False,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Iterator[LineScore]:
        """The same, in bounded memory. `format` and `text_column` say how to read a `Path`."""
        check_positive("the batch size", batch_size)
        lines, name, caught_up = given_lines(lines, DataSettings.of(self.config), format, text_column)
        return score_lines(self._network, self._codec, lines, context, batch_size, name, caught_up)

    def rescore(
        self,
        nbest: str | Path | Iterable[Mapping[str, Any]],
        *,
        weights: Mapping[str, float] | None = None,
        references: str | Path | Mapping[str, str] | None = None,
        tune: bool = False,
        costs: Mapping[str, str | Path] | None = None,
        format: str = "auto",
    ) -> rescoring.Rescored:
        """Rank a list again. It is a file or folder, or objects as in the JSON Lines form.

        `weights` may set score, acoustic, graph, old_lm, lm, length and unknown. `costs` names Kaldi's acoustic, graph
        and old_lm files. With references, the result has error rates, and `tune` picks the weights that lower them.
        """
        if unknown := set(costs or {}) - {"acoustic", "graph", "old_lm"}:
            raise UsageError(f"there is no cost called {unknown.pop()}; choose from acoustic, graph, old_lm")
        if isinstance(nbest, str | Path):
            hypotheses = read_nbest(nbest, read_lines, format, costs or {})
        else:
            hypotheses = list(from_objects((Place("the list", n, "item"), item) for n, item in enumerate(nbest, 1)))
        if isinstance(references, str | Path):
            references = read_references(references, {h.utterance for h in hypotheses})
        elif references is None:
            references = {h.utterance: h.reference for h in hypotheses if h.reference is not None} or None
        return rescoring.rescore(hypotheses, self.iter_scores, weights or {}, references, tune)

    def encode(self, text: str) -> list[int]:
        """A line's ids, without its start and end."""
        return self._codec.ids(self._codec.tokenizer(text), Place("the text")).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        return self._codec.tokenizer.decode(self._codec.tokens(ids))

    def initial_state(self, batch_size: int) -> Any:
        """The state before any input. Step it first with `start_id`."""
        return self._network.initial_state(batch_size)
