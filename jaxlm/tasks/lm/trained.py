"""What `jaxlm.load` returns for a language model."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive
from jaxlm.tasks.common.inputs import given_lines, is_one
from jaxlm.tasks.common.own_text import OwnText
from jaxlm.tasks.common.portable import wants_portable
from jaxlm.tasks.lm import evaluation, generation
from jaxlm.tasks.lm.network import Network
from jaxlm.tasks.lm.task import LanguageModelTask, LanguageSettings, make_model
from jaxlm.tasks.lm.verbs import LanguageModelVerbs
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.task import Metrics, Tree


class TrainedLanguageModel(LanguageModelVerbs):
    """A stream or sentence model. Every method takes raw text, and tokenizes it as training did."""

    _network: Network

    def __init__(self, config: ConfigDict, task_type: type[LanguageModelTask], folder: Path, weights: Tree) -> None:
        codec, self._task_type = Codec.load(folder, config.data.tokenizer), task_type
        self.module = make_model(config.model, len(codec.vocabulary))
        network = Network(self.module, weights, codec.vocabulary, task_type.carries_state, config.data.backwards)
        super().__init__(config, codec, network)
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
    ) -> Metrics:
        """The loss, perplexity and tokens of files, a list of lines or a data frame; by default of the test split.

        `cache` and `dynamic` are True to tune their settings on the validation split, or are the settings.
        `ngram` is an ARPA file to mix in. Its share is tuned there too, unless it is given.
        """
        check_positive("the batch size", batch_size)
        corpus = self._own_text.unless_given(self._codec, texts, format=format, text_column=text_column)
        task = self._task_type(LanguageSettings.of(self.config), self.module, {"test": corpus})
        mixture = self._mixture(ngram, ngram_share)
        return evaluation.evaluate(
            task, self._network, self._codec, self._own_text, batch_size, cache, dynamic, mixture
        )

    def _validation_text(self) -> Corpus:
        return self._own_text.split(self._codec, "valid")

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
        if not is_one(prompt, self.config.data.text_column):
            raise UsageError(f"the prompt must be one text, not {type(prompt).__name__}")
        (text,), _, _ = given_lines(prompt, DataSettings.of(self.config))
        return generation.generate(self._network, self._codec, text, how, samples, seed, allow_unknown)

    def export(self, out: str | Path, format: str | None = None, *, int8: bool = False) -> list[Path]:
        """Write safetensors, stablehlo or onnx (by default, as `out` ends) and the vocabulary. Returns the files.

        sherpa-offline and sherpa-streaming are ONNX as sherpa-onnx reads it.
        portable writes a folder that `jaxlm.load` opens. word2vec and word2vec-binary write the embedding alone.
        """
        from jaxlm.tasks.lm import exporting

        if wants_portable(format, int8):
            return exporting.to_portable(self.config, self._network, self._codec, self._own_text, out, int8)
        has_own_ids = self.config.data.vocabulary is None and self._codec.vocabulary.is_counted
        if str(format).startswith("sherpa") and has_own_ids:
            raise UsageError(
                "this model's ids are not a recogniser's, so sherpa-onnx would score other tokens; "
                "train one with data.vocabulary=tokens.txt"
            )
        return exporting.export(self._network, self._codec, out, format)

    def step(self, state: Any, tokens: ArrayLike, params: Tree = None) -> tuple[Float[Array, "batch vocab"], Any]:
        """Read one token in each row, and return the next token's log-probabilities and the new state.

        This can be called under `jax.jit`. Pass `params` through your function then, or they are compiled into it.
        """
        tokens = tokens if hasattr(tokens, "shape") else jnp.array(tokens, jnp.int32)
        return self._network.step(self.params if params is None else params, state, tokens)

    def reorder(self, state: Any, rows: ArrayLike) -> Any:
        """The state whose row i is the old row `rows[i]`, as a beam needs. Rows may repeat or be dropped."""
        return jax.tree.map(lambda part: part[jnp.asarray(rows)], state)
