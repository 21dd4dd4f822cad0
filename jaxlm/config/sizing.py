"""Values that jaxlm chooses: by the size of the corpus, or for fine-tuning.

The user's always win.
"""

from collections.abc import Mapping
from fnmatch import fnmatch
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import CHOSEN, FILE, Setting, fields, replace_field

# How the log speaks of a choice. The first pattern that fits a key has its phrase.
_PHRASES = {
    "model.hidden_size": "{} hidden units",
    "train.epochs": "{} epochs",
    "train.batch_size": "batches of {} rows",
    "train.bptt": "windows of {} tokens",
    "optim.learning_rate": "a learning rate of {}",
    "model.*_dropout model.alpha model.beta optim.weight_decay": "more regularisation",
    "*": "the plain recipe",
}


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


def adjustable(config: ConfigDict) -> dict[str, Setting]:
    """The keys that `with_sizes` has named, whoever has set them since."""
    settings = {key: field for key, field in fields(config).items() if isinstance(field, Setting)}
    return {
        key: field
        for key, field in settings.items()
        if field.by_corpus or field.in_plain_recipe is not None
    }


def choose(config: ConfigDict, key: str, value: Any) -> None:
    replace_field(config, key, Setting(value, object, CHOSEN))


def follow_corpus(config: ConfigDict, tokens: int) -> list[str]:
    """Choose the values that suit this many training tokens. Returns any line for the log."""
    values = {}
    for key, setting in adjustable(config).items():
        fitting = [limit for limit in setting.by_corpus if tokens < limit]
        if fitting:
            values[key] = setting.by_corpus[min(fitting)]
    return _choose_all(config, values, f"For {tokens:,} training tokens")


def use_plain_recipe(config: ConfigDict, reason: str) -> list[str]:
    """Leave out what was tuned only for training our own model from scratch.

    Returns any line for the log.
    """
    values = {key: setting.in_plain_recipe for key, setting in adjustable(config).items()}
    return _choose_all(
        config, {key: value for key, value in values.items() if value is not None}, reason
    )


def _choose_all(config: ConfigDict, values: Mapping[str, Any], reason: str) -> list[str]:
    settings = adjustable(config)
    said = {}
    for key, value in values.items():
        if settings[key].origin == FILE and value != config[key]:
            choose(config, key, value)
            patterns = next(
                some for some in _PHRASES if any(fnmatch(key, one) for one in some.split())
            )
            said[patterns] = _PHRASES[patterns].format(value)
    if not said:
        return []
    check_config(config)
    *others, last = (said[patterns] for patterns in _PHRASES if patterns in said)
    listed = f"{', '.join(others)} and {last}" if others else last
    return [f"{reason}, jaxlm chose {listed}. Any key that you set wins."]
