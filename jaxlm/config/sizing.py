"""Values that jaxlm chooses: by the size of the corpus, or for fine-tuning.

The user's always win.
"""

from collections.abc import Mapping
from fnmatch import fnmatch
from typing import Any

from ml_collections import ConfigDict, FieldReference

from jaxlm.config.checks import check_config
from jaxlm.config.loading import CHOSEN, FILE, Setting, fields, origins, replace_field
from jaxlm.config.scaling import SCALED_KEYS

# How the log speaks of a choice. The first pattern that fits a key has its phrase.
_REGULARISATION = "model.*_dropout model.alpha model.beta optim.weight_decay"
_PHRASES = {
    "data.holdout": "a held-out share of {}",
    "data.max_vocab": "at most {:,} words",
    "model.embedding_size": "an embedding of {}",
    "model.hidden_size": "{} hidden units",
    "model.layers": "a depth of {}",
    "model.adaptive_cutoffs": "an adaptive softmax",
    "train.sampled_words": "a sample of the words in each step",
    "train.join_lines": "joined lines",
    "train.epochs": "{} epochs",
    "train.batch_size": "batches of {} rows",
    "train.bptt": "windows of {} tokens",
    "optim.learning_rate": "a learning rate of {}",
    "train.precision": "",
    _REGULARISATION: "more regularisation",
    "*": "the plain recipe",
}
_PHRASES_AT_SCALE = _PHRASES | {_REGULARISATION: "regularisation to suit", "*": ""}


def with_sizes(
    config: ConfigDict, sizes: Mapping[int, Mapping[str, Any]], plain: Mapping[str, Any]
) -> ConfigDict:
    """Let jaxlm choose other values for some keys, unless a preset or the user sets them.

    Args:
        config: The config, which is changed in place.
        sizes: For a number of training tokens, the values for a corpus that has fewer. The least
            number that fits wins.
        plain: The values for fine-tuning, and for a model or task of the user's own.

    Returns:
        The same config.
    """
    for key in set(plain).union(*sizes.values()):
        setting = Setting(config[key])
        setting.by_corpus = {limit: values.get(key, config[key]) for limit, values in sizes.items()}
        setting.in_plain_recipe = plain.get(key)
        replace_field(config, key, setting)
    return config


def with_scaling(config: ConfigDict) -> ConfigDict:
    """Let jaxlm choose the keys of `scaling.py`. It comes after any `with_sizes`."""
    for key, field in fields(config).items():
        if key in SCALED_KEYS:
            kind = field.get_type() if isinstance(field, FieldReference) else None
            setting = field if isinstance(field, Setting) else Setting(config[key], kind)
            setting.scales = True
            replace_field(config, key, setting)
    return config


def adjustable(config: ConfigDict) -> dict[str, Setting]:
    """The keys that jaxlm may choose, whoever has set them since."""
    settings = {key: field for key, field in fields(config).items() if isinstance(field, Setting)}
    return {
        key: field
        for key, field in settings.items()
        if field.by_corpus or field.in_plain_recipe is not None or field.scales
    }


def open_keys(config: ConfigDict) -> set[str]:
    """Those of them that nobody has set. A run that has begun has none."""
    return {key for key, setting in adjustable(config).items() if setting.origin == FILE}


def choose(config: ConfigDict, key: str, value: Any) -> None:
    replace_field(config, key, Setting(value, object, CHOSEN))


def choose_unless_set(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Only for the keys that are still as the config file had them."""
    origin_of = origins(config)
    for key, value in values.items():
        if origin_of[key] == FILE:
            choose(config, key, value)


def follow_corpus(config: ConfigDict, tokens: int) -> list[str]:
    """Choose the values that suit a small corpus. Returns any line for the log."""
    return _choose_all(config, for_small_corpus(config, tokens), f"For {tokens:,} training tokens")


def for_small_corpus(config: ConfigDict, tokens: int) -> dict[str, Any]:
    values = {}
    for key, setting in adjustable(config).items():
        fitting = [limit for limit in setting.by_corpus if tokens < limit]
        if fitting:
            values[key] = setting.by_corpus[min(fitting)]
    return values


def choose_at_scale(config: ConfigDict, values: Mapping[str, Any], reason: str) -> list[str]:
    """For values from `scaling.py`. Returns any line for the log."""
    return _choose_all(config, values, reason, _PHRASES_AT_SCALE)


def use_plain_recipe(config: ConfigDict, reason: str) -> list[str]:
    """Leave out what was tuned only for training our own model from scratch.

    Returns any line for the log.
    """
    values = {key: setting.in_plain_recipe for key, setting in adjustable(config).items()}
    plain = {key: value for key, value in values.items() if value is not None}
    return _choose_all(config, plain, reason, {"*": "the plain recipe"})


def _choose_all(
    config: ConfigDict,
    values: Mapping[str, Any],
    reason: str,
    phrases: Mapping[str, str] = _PHRASES,
) -> list[str]:
    may_choose = open_keys(config)
    said = {}
    for key, value in values.items():
        if key in may_choose and value != config[key]:
            choose(config, key, value)
            patterns = next(
                some for some in phrases if any(fnmatch(key, one) for one in some.split())
            )
            said[patterns] = phrases[patterns].format(value)
    if not any(said.values()):
        return []
    check_config(config)
    *others, last = (said[patterns] for patterns in phrases if said.get(patterns))
    listed = f"{', '.join(others)} and {last}" if others else last
    return [f"{reason}, jaxlm chose {listed}. Any key that you set wins."]
