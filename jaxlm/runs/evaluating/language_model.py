"""`eval`: reading a text with a neural cache, or learning from it on the way."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxlm.backends.jax.language_model import JaxPredictor
from jaxlm.errors import UsageError
from jaxlm.inference.lm.evaluation import measure
from jaxlm.inference.lm.model import LanguageModel, Option
from jaxlm.kernels.platforms import products_in
from jaxlm.ops.neural_cache import cache_probs
from jaxlm.runs.evaluating.dynamic import DynamicEvaluator, DynamicSettings
from jaxlm.runs.evaluating.segments import Scored, read_fixed
from jaxlm.speech.ngram_mixing import Mixture
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.task import Metrics

TUNING_TOKENS = 100_000
_BLOCK = 512
_WINDOWS = (100, 500, 2000)
_THETAS = (0.02, 0.035, 0.06, 0.1, 0.2, 0.3, 0.45, 0.7, 1.0, 1.5, 2.5)
_WEIGHTS = np.arange(0, 0.51, 0.01).round(2)


@dataclasses.dataclass(frozen=True)
class CacheSettings:
    weight: float  # λ, the cache's share of the probability.
    theta: float
    window: int

    def __post_init__(self) -> None:
        if not (0 <= self.weight < 1 and 0 <= self.theta < np.inf and 1 <= self.window <= 50_000):
            raise UsageError(
                "the cache needs a weight from 0 to under 1, "
                "a theta of at least 0 and a window of 1 to 50,000"
            )


_over_thetas = jax.vmap(products_in("float32")(cache_probs), (None, None, None, None, 0))
_over_grid = jax.jit(jax.vmap(_over_thetas, (None, None, None, 0, None)), static_argnums=2)


def _blocks(scored: Iterable[Scored]) -> Iterator[Scored]:
    """The same positions, in blocks of one size but for the last."""
    held: Scored | None = None
    for part in scored:
        held = part if held is None else Scored(*map(np.concatenate, zip(held, part, strict=True)))
        while len(held.targets) >= _BLOCK:
            yield Scored(*(array[:_BLOCK] for array in held))
            held = Scored(*(array[_BLOCK:] for array in held))
    if held is not None and len(held.targets):
        yield held


def _probabilities(
    scored: Iterable[Scored], windows: Sequence[int], thetas: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each block, the model's log-probabilities, and the cache's probabilities by (window,
    theta, position).
    """
    history = max(windows)
    features = None
    targets = np.full(history, -1, np.int32)
    grid_axes = np.array(windows), np.array(thetas, np.float32)
    for block in _blocks(scored):
        if features is None:
            features = np.zeros((history, block.features.shape[1]), np.float32)
        features = np.concatenate([features[-history:], block.features])
        targets = np.concatenate([targets[-history:], block.targets])
        spare = _BLOCK - len(block.targets)
        features = np.pad(features, [(0, spare), (0, 0)])
        targets = np.pad(targets, (0, spare), constant_values=-1)
        grid = _over_grid(features, targets, history, *grid_axes)
        cached = np.asarray(grid, np.float64)[..., : _BLOCK - spare]
        yield block.log_probs, np.where(cached < 0, np.exp(block.log_probs), cached)


def _mix(log_probs: np.ndarray, cached: np.ndarray, weight: float) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log1p(-weight) + log_probs, np.log(weight * cached))


def with_cache(scored: Iterable[Scored], settings: CacheSettings) -> Iterator[np.ndarray]:
    for log_probs, cached in _probabilities(scored, [settings.window], [settings.theta]):
        yield _mix(log_probs, cached[0, 0], settings.weight)


def tune_cache(validation: Iterable[Scored]) -> CacheSettings:
    totals = np.zeros((len(_WEIGHTS), len(_WINDOWS), len(_THETAS)))
    for log_probs, cached in _probabilities(validation, _WINDOWS, _THETAS):
        totals += [_mix(log_probs, cached, weight).sum(axis=-1) for weight in _WEIGHTS]
    weight, window, theta = np.unravel_index(totals.argmax(), totals.shape)
    return CacheSettings(float(_WEIGHTS[weight]), _THETAS[theta], _WINDOWS[window])


def evaluate(
    models: Sequence[LanguageModel],
    corpus: Corpus,
    cache: Option,
    dynamic: Option,
    mixture: Mixture | None,
) -> Metrics:
    """Each model is adapted by itself, on the first one's text, and then they are averaged."""
    adapted = [_adapted(model._jax_backend, models[0], corpus, cache, dynamic) for model in models]
    figures = measure(models[0]._processor, corpus, [reading for reading, _ in adapted], mixture)
    used = adapted[0][1]
    if dynamic and not math.isfinite(figures["loss"]):
        raise UsageError(
            f"dynamic evaluation diverged at a rate of {used['dynamic'].rate:g}; give a lower one"
        )
    return figures | {name: dataclasses.asdict(chosen) for name, chosen in used.items()}


def _adapted(
    network: JaxPredictor, first: LanguageModel, corpus: Corpus, cache: Option, dynamic: Option
) -> tuple[Iterator[np.ndarray], dict[str, Any]]:
    """One network's log-probabilities of the text, and the settings that it reads with."""
    cache_settings = _given(CacheSettings, cache)
    dynamic_settings = _given(DynamicSettings, dynamic)
    own_split = functools.partial(first._origin.own_text.split, first._processor)
    valid = own_split("valid") if cache is True or dynamic is True else corpus
    used: dict[str, Any] = {}
    if dynamic:
        evaluator = DynamicEvaluator(network, own_split("train"))
        used["dynamic"] = dynamic_settings or evaluator.tune(valid)

    def read(text: Corpus, most_tokens: int | None = None) -> Any:
        if dynamic:
            return evaluator.read(text, used["dynamic"], most_tokens)
        return read_fixed(network, text, most_tokens)

    if cache:
        used["cache"] = cache_settings or tune_cache(read(valid, TUNING_TOKENS))
        return with_cache(read(corpus), used["cache"]), used
    return (part.log_probs for part in read(corpus)), used


def _given(kind: Any, option: Option) -> Any:
    if isinstance(option, bool):
        return None
    try:
        return kind(**option)
    except TypeError:
        names = ", ".join(field.name for field in dataclasses.fields(kind))
        raise UsageError(
            f"the settings {dict(option)} must be exactly these numbers: {names}"
        ) from None
