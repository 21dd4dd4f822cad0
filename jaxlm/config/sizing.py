"""Defaults that follow the size of the corpus, and that give way to any value which a user sets."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import copy_config, override
from jaxlm.config.values import OpenDefault


def with_sizes(config: ConfigDict, sizes: Mapping[int, Mapping[str, Any]], first: Mapping[str, Any]) -> ConfigDict:
    """`sizes` maps a number of training tokens to the values for a corpus that has fewer. The least that fits wins.

    `first` has the first release's value of each default that has changed since.
    """
    for key in {key for values in (first, *sizes.values()) for key in values}:
        value, (section, name) = config[key], key.split(".")
        under = {limit: values.get(key, value) for limit, values in sizes.items()}
        del config[key]
        config[section][name] = OpenDefault(value, under, first.get(key, value))
    return config


def open_keys(config: ConfigDict) -> dict[str, OpenDefault]:
    """Those of the keys above that neither the user nor a preset has set."""
    return {
        f"{section}.{name}": field
        for section, keys in config.items()
        if isinstance(keys, ConfigDict)
        for name, field in keys.items(preserve_field_references=True)
        if isinstance(field, OpenDefault) and field.open
    }


def as_first_released(config: ConfigDict) -> ConfigDict:
    """What the same command gave in the first release."""
    return _changed(config, {key: field.first for key, field in open_keys(config).items()})


def sized(config: ConfigDict, tokens: int) -> tuple[ConfigDict, dict[str, Any]]:
    """The config that suits this many training tokens, and the values that are new in it."""
    if config.train.init_from or config.model.get("module"):  # The later defaults were tuned for neither.
        chosen = {key: field.first for key, field in open_keys(config).items()}
    elif config.train.get("follow_corpus"):
        chosen = {key: field.for_corpus(tokens) for key, field in open_keys(config).items()}
    else:
        return config, {}
    return _changed(config, chosen), {key: value for key, value in chosen.items() if value != config[key]}


def _changed(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    changed = copy_config(config)
    for key, value in values.items():
        override(changed, key, value)
    check_config(changed)
    return copy_config(changed, type(config))
