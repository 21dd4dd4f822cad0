"""What `jaxlm.load` returns for a language model."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, overload

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, check_positive
from jaxlm.formats.nbest import from_objects, read_nbest
from jaxlm.tasks.common.held_out import find_text, given_lines
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.lm import evaluation, exporting, generation, rescoring
from jaxlm.tasks.lm.network import Network
from jaxlm.tasks.lm.references import read_references
from jaxlm.tasks.lm.scoring import score_lines
from jaxlm.tasks.lm.task import LanguageModelTask, LanguageSettings, make_model
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.readers.decoding import read_lines
from jaxlm.training.task import Metrics, Tree


class TrainedLanguageModel:
    """A stream or sentence model. Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, task_type: type[LanguageModelTask], folder: Path, weights: Tree) -> None:
        self.config, self._task_type, self._codec = config, task_type, Codec.load(folder, config.data.tokenizer)
        vocabulary = self._codec.vocabulary
        self.module = make_model(config.model, len(vocabulary))
        self._network = Network(self.module, weights, vocabulary, task_type.carries_state, config.data.backwards)
        self.tokens = tuple(vocabulary.tokens)
        self.start_id, self.end_id, self.unknown_id = self._network.start, vocabulary.end, vocabulary.unknown

    @property
    def params(self) -> Tree:
        """The weights. Assigning others changes every method."""
        return self._network.params

    @params.setter
    def params(self, weights: Tree) -> None:
        self._network.params = jax.device_put(weights)

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        cache: evaluation.Option = False,
        dynamic: evaluation.Option = False,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Metrics:
        """The loss, perplexity and tokens of files, a list of lines or a data frame; by default of the test split.

        `cache` and `dynamic` are True to tune their settings on the validation split, or are the settings.
        """
        check_positive("the batch size", batch_size)
        data = DataSettings.of(self.config)
        corpus = find_text(data, self._codec, texts, format=format, text_column=text_column)
        task = self._task_type(LanguageSettings.of(self.config), self.module, {"test": corpus})
        return evaluation.evaluate(task, self._network, self._codec, data, batch_size, cache, dynamic)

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
        lines, name, live = given_lines(lines, DataSettings.of(self.config), format, text_column)
        return score_lines(self._network, self._codec, lines, context, batch_size, name, live)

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
        """Samples that carry on from the prompt, each to the end of its last line. They include the prompt."""
        how = generation.Sampling(temperature, top_k, top_p, max_tokens, lines)
        return generation.generate(self._network, self._codec, prompt, how, samples, seed, allow_unknown)

    def export(self, out: str | Path, format: str | None = None) -> list[Path]:
        """Write safetensors, stablehlo or onnx (by default, as `out` ends) and the vocabulary. Returns the files.

        word2vec and word2vec-binary write the embedding alone.
        """
        return exporting.export(self._network, self._codec, out, format)

    def encode(self, text: str) -> list[int]:
        """A line's ids, without its start and end."""
        return self._codec.ids(self._codec.tokenizer(text), Place("the text")).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        return self._codec.tokenizer.decode(self._codec.tokens(ids))

    def initial_state(self, batch_size: int) -> Any:
        """The state before any input. Step it first with `start_id`."""
        return self._network.initial_state(batch_size)

    def step(self, state: Any, tokens: ArrayLike, params: Tree = None) -> tuple[Float[Array, "batch vocab"], Any]:
        """Read one token in each row, and return the next token's log-probabilities and the new state.

        This can be called under `jax.jit`. Pass `params` through your function then, or they are compiled into it.
        """
        tokens = tokens if hasattr(tokens, "shape") else jnp.array(tokens, jnp.int32)
        return self._network.step(self.params if params is None else params, state, tokens)

    def reorder(self, state: Any, rows: ArrayLike) -> Any:
        """The state whose row i is the old row `rows[i]`, as a beam needs. Rows may repeat or be dropped."""
        return jax.tree.map(lambda part: part[jnp.asarray(rows)], state)
