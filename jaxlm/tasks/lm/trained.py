"""What `jaxlm.load` returns for a language model."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive
from jaxlm.ops.shapes import look_up
from jaxlm.tasks.common.inputs import given_lines, is_one
from jaxlm.tasks.common.own_text import OwnText
from jaxlm.tasks.common.portable import wants_portable
from jaxlm.tasks.common.saving import Saving
from jaxlm.tasks.lm import evaluation, generation
from jaxlm.tasks.lm.methods import LanguageModelMethods, checked_places
from jaxlm.tasks.lm.network import Network
from jaxlm.tasks.lm.task import LanguageModelTask, LanguageSettings, StreamTask, make_model
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.training.task import Metrics, Tree

_SHOWN_LINES = 5  # In the report.
_SHOWN_TOKENS = 80


class TrainedLanguageModel(LanguageModelMethods, Saving):
    """A stream or sentence model. Every method takes raw text, and tokenizes it as training did."""

    _network: Network

    _uses_jax = True

    def __init__(
        self, config: ConfigDict, task_type: type[LanguageModelTask], folder: Path, weights: Tree
    ) -> None:
        processor = TextProcessor.load(folder, config.data.tokenizer)
        self._task_type = task_type
        self.module = make_model(config.model, len(processor.vocabulary))
        network = Network(
            self.module,
            weights,
            processor.vocabulary,
            issubclass(task_type, StreamTask),
            config.data.backwards,
        )
        super().__init__(config, folder, processor, network)
        self._own_text = OwnText(config, folder)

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
            with_: Other loaded runs with the same tokens, whose probabilities are averaged in.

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
        corpus = self._own_text.unless_given(
            self._processor, texts, format=format, text_column=text_column
        )
        task = self._task_type(
            LanguageSettings.of(self.config), self.module, {"test": corpus}, self._processor
        )
        models = self._ensemble(with_)
        if not all(isinstance(model, TrainedLanguageModel) for model in models):
            raise UsageError("eval cannot average an export; give its run folder")
        networks = [model._network for model in models]
        mixture = self._mixture(ngram, ngram_share, networks)
        return evaluation.evaluate(
            task,
            networks,
            self._processor,
            self._own_text,
            batch_size,
            cache,
            dynamic,
            mixture,
        )

    def _validation_text(self) -> Corpus:
        return self._own_text.split(self._processor, "valid")

    def _word_frequencies(self) -> Frequencies | None:
        """A run that stored none can count its text, for as long as that is in place."""
        if self._frequencies is None:
            with contextlib.suppress(UsageError):
                corpus = self._own_text.split(self._processor, "train")
                if self._own_text.was_trained_on(corpus):
                    counted = Frequencies.count(corpus, self._processor.tokenizer)
                    data = DataSettings.of(self.config)
                    self._frequencies = counted.without_rare(data, self._processor.vocabulary)
        return self._frequencies

    def _illustration(self) -> str:
        processor = self._processor
        held_out = itertools.islice(self._validation_text().each_line(), 200)
        chosen = [ids[:_SHOWN_TOKENS] for ids in held_out if len(ids) > 3][:_SHOWN_LINES]
        lines = [processor.tokenizer.decode(processor.tokens(ids)) for ids in chosen]
        shown = "".join(line._repr_html_() for line in self.score(lines))
        return (
            f"<p>Validation lines. The darker a word, the more it surprised the model.</p>{shown}"
        )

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
            prompt: The text to start from.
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
        how = generation.Sampling(temperature, top_k, top_p, max_tokens, lines)
        if not is_one(prompt, self.config.data.text_column):
            raise UsageError(f"the prompt must be one text, not {type(prompt).__name__}")
        (text,), _, _ = given_lines(prompt, DataSettings.of(self.config))
        return generation.generate(
            self._network, self._processor, text, how, samples, seed, allow_unknown
        )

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
        from jaxlm.tasks.lm import exporting

        if wants_portable(format, int8):
            parts = self._network, self._processor, self._word_frequencies(), self._own_text
            return exporting.to_portable(self.config, *parts, self._figures_that_hold(), out, int8)
        has_own_ids = self.config.data.vocabulary is None and self._processor.vocabulary.is_counted
        if str(format).startswith("sherpa") and has_own_ids:
            raise UsageError(
                "this model's ids are not a recogniser's, so sherpa-onnx would score other tokens; "
                "train one with data.vocabulary=tokens.txt"
            )
        return exporting.export(self._network, self._processor, out, format)

    def step(
        self, state: Any, tokens: ArrayLike, params: Tree = None
    ) -> tuple[Float[Array, "batch vocab"], Any]:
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
        tokens = _in_range(tokens, len(self.tokens), "ids")
        return self._network.step(self.params if params is None else params, state, tokens)

    def reorder(self, state: Any, rows: ArrayLike) -> Any:
        """Choose rows of a state, as a beam needs.

        Args:
            state: What `initial_state` or `step` gave.
            rows: For each new row, the old one. Rows may repeat or be dropped.

        Returns:
            The new state.

        Raises:
            UsageError: The state has no such row. Under `jax.jit`, the new row gets NaN instead.
        """
        return jax.tree.map(lambda part: look_up(part, _in_range(rows, len(part), "rows")), state)


def _in_range(places: Any, size: int, name: str) -> Any:
    """Traced values cannot be checked, but a negative one is kept from counting from the end."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(places)):
        return checked_places(places, size, name)
    places = jnp.asarray(places)
    return jnp.where(places < 0, size, places)
