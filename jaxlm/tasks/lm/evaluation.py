"""`eval`: reading a text plainly, with the neural cache, dynamically, or mixed with an n-gram model."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxlm.errors import UsageError
from jaxlm.tasks.common.own_text import OwnText
from jaxlm.tasks.common.unknown_words import SpellingWatch
from jaxlm.tasks.lm import cache as neural_cache
from jaxlm.tasks.lm.dynamic import DynamicEvaluator, DynamicSettings
from jaxlm.tasks.lm.in_order import read_fixed, total_loss
from jaxlm.tasks.lm.network import Network
from jaxlm.tasks.lm.ngram_mixing import Mixture
from jaxlm.tasks.lm.task import LanguageModelTask
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.task import Metrics

Option = bool | Mapping[str, float]  # Off, tuned on the validation split, or with these settings.


def evaluate(
    task: LanguageModelTask,
    network: Network,
    codec: Codec,
    own_text: OwnText,
    batch_size: int | None,
    cache: Option,
    dynamic: Option,
    mixture: Mixture | None,
) -> Metrics:
    SpellingWatch.check(codec, corpus := task.corpora["test"])
    if not cache and not dynamic and not mixture:
        from jaxlm.training.runner import evaluate_once  # It brings in Optax, which no other verb needs.

        most_devices = 1 if network.stream and not batch_size else None
        return evaluate_once(task, network.params, task.eval_batches("test", batch_size), most_devices)

    if batch_size not in (None, 1):
        raise UsageError("--cache, --dynamic and --ngram read the text in its own order; leave out --batch-size")
    cache_settings, dynamic_settings = _given(neural_cache.CacheSettings, cache), _given(DynamicSettings, dynamic)
    valid = own_text.split(codec, "valid") if cache is True or dynamic is True else corpus
    used: dict[str, Any] = {}
    if dynamic:
        evaluator = DynamicEvaluator(network, own_text.split(codec, "train"))
        used["dynamic"] = dynamic_settings or evaluator.tune(valid)

    def read(text: Corpus, most_tokens: int | None = None) -> Any:
        return evaluator.read(text, used["dynamic"], most_tokens) if dynamic else read_fixed(network, text, most_tokens)

    if cache:
        used["cache"] = cache_settings or neural_cache.tune_cache(read(valid, neural_cache.TUNING_TOKENS))
    parts = neural_cache.with_cache(read(corpus), used["cache"]) if cache else (part.log_probs for part in read(corpus))
    total, count = total_loss(mixture.text(corpus, parts) if mixture else parts)
    if dynamic and not math.isfinite(total):
        raise UsageError(
            f"dynamic evaluation diverged at a rate of {used['dynamic'].rate:g}; give a lower one in --dynamic-settings"
        )
    settings = {name: dataclasses.asdict(chosen) for name, chosen in used.items()}
    return (
        task.summarise({"loss": total}, {"loss": count})
        | settings
        | ({"ngram_share": mixture.share} if mixture else {})
    )


def _given(kind: Any, option: Option) -> Any:
    if isinstance(option, bool):
        return None
    try:
        return kind(**option)
    except TypeError:
        names = ", ".join(field.name for field in dataclasses.fields(kind))
        raise UsageError(f"the settings {dict(option)} must be exactly these numbers: {names}") from None
