"""Defaults that follow the size of the corpus, and that give way to any value which a user sets."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import copy_config, override
from jaxlm.config.values import SizedDefault


def with_sizes(config: ConfigDict, sizes: Mapping[int, Mapping[str, float]]) -> ConfigDict:
    """`sizes` maps a number of training tokens to the values for a corpus that has fewer. The least that fits wins."""
    for key in {key for values in sizes.values() for key in values}:
        value, (section, name) = config[key], key.split(".")
        del config[key]
        config[section][name] = SizedDefault(value, {limit: values.get(key, value) for limit, values in sizes.items()})
    return config


def open_keys(config: ConfigDict) -> dict[str, SizedDefault]:
    """The keys that the corpus will decide. There are none with `train.init_from` or `model.module`."""
    if not config.train.get("follow_corpus") or config.train.init_from or config.model.module:
        return {}
    return {
        f"{section}.{name}": field
        for section, keys in config.items()
        if isinstance(keys, ConfigDict)
        for name, field in keys.items(preserve_field_references=True)
        if isinstance(field, SizedDefault) and field.under
    }


def sized(config: ConfigDict, tokens: int) -> tuple[ConfigDict, dict[str, Any]]:
    """A copy that suits this many training tokens, and the values that are new in it."""
    chosen = {key: field.for_corpus(tokens) for key, field in open_keys(config).items()}
    changed = copy_config(config)
    for key, value in chosen.items():
        override(changed, key, value)
    check_config(changed)
    return copy_config(changed, type(config)), {key: value for key, value in chosen.items() if value != config[key]}
