"""Refusing a config that cannot work, before any data is read."""

import ast
import itertools
import math
import re
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.keys import base_config
from jaxlm.config.loading import flatten, get_config, no_such_key, shipped_configs
from jaxlm.errors import UsageError

TEXT_FORMATS = (
    "auto",
    "text",
    "csv",
    "tsv",
    "jsonl",
    "xlsx",
    "parquet",
    "labelled",
    "kaldi",
    "lexicon",
)

_MAY_BE_UNSET = (
    *("data.normalize", "model.projection_size", "model.buckets"),
    *("train.accuracy_tokens", "train.batch_shapes", "lm.max_steps", "lm.sampled_words"),
)

Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: str) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(choices)}"


def _is_rising_list(text: str) -> bool:
    items = [item.strip() for item in text.split(",")] if text else []
    if not all(map(str.isdecimal, items)):
        return False
    return all(a < b for a, b in itertools.pairwise([0, *map(int, items)]))


def _is_address(text: str) -> bool:
    found = re.fullmatch(r"(?:\[[^\]\s]+\]|[^\s:/]+):([0-9]{1,5})", text)
    return found is not None and 0 < int(found[1]) < 2**16


def _is_size_list(text: str) -> bool:
    return all(item.strip().isdecimal() and int(item) > 0 for item in text.split(","))


_SHARE: Rule = (lambda value: 0 <= value < 1), "at least 0 and under 1"
_POSITIVE: Rule = (lambda value: 0 < value < math.inf), "over 0"
_NOT_NEGATIVE: Rule = (lambda value: 0 <= value < math.inf), "at least 0"
_COUNT: Rule = (lambda value: value >= 1), "at least 1"
_FUNCTION: Rule = callable, "a function, which only a config file can set"
_CUTOFFS: Rule = _is_rising_list, "rising ids with commas between, such as 2800,20000"
_LAYERS: Rule = _is_size_list, "each layer's size, with commas between, such as 512,512"
_HEAD: Rule = (lambda text: not text or _is_size_list(text)), "sizes with commas between, or empty"

# By the patterns of the keys that they apply to.
_RULES: dict[str, Rule] = {
    "model.*_dropout model.zoneout optim.momentum optim.momentum_dip optim.beta2 optim.warmup "
    "train.label_smoothing": _SHARE,
    "optim.decay_from": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "data.holdout": (lambda value: 0 < value <= 0.5, "over 0 and at most 0.5"),
    "seed data.holdout_seed": (lambda value: 0 <= value < 2**31, "from 0 to 2147483647"),
    "*.learning_rate *.embedding_rate train.rate_ratio train.*minutes model.embedding_range "
    "model.embedding_scale": _POSITIVE,
    "model.alpha model.beta optim.weight_decay optim.clip optim.average_patience "
    "train.profile_steps train.finetune_epochs parallel.process_id data.subsample "
    "model.noise_power model.input_std model.output_range train.max_repeats "
    "decode.length_penalty *.drop_mult lm.epochs lm.weight_decay train.unfreeze_epochs "
    "student.augmented_texts student.vector_weight train.dropout_warmup *.sampled_words "
    "train.epochs": _NOT_NEGATIVE,
    "model.*_size model.layers train.max_steps train.*batch_size train.accumulation "
    "train.patience train.log_every train.max_skips train.bptt train.max_length data.max_vocab "
    "data.min_count data.pieces parallel.processes model.window model.negatives "
    "model.negatives_shared_by train.row_length train.epoch_steps train.accuracy_tokens "
    "data.max_length decode.beam lm.batch_size lm.bptt lm.max_steps model.positions student.size "
    "student.epochs student.label_repeats train.profile_from train.batch_shapes "
    "train.validate_every model.*_ngram model.buckets": _COUNT,
    "train.sortagrad": (lambda value: value >= -1, "a number of epochs, or -1 for all"),
    "model.adaptive_cutoffs": _CUTOFFS,
    "optim.function optim.schedule_function": _FUNCTION,
    "model.*coder_units": _LAYERS,
    "model.head_units": _HEAD,
    "model.attention": _one_of("none", "additive", "dot"),
    "decode.bleu_tokenizer": _one_of("13a", "none", "intl", "char", "zh"),
    "model.objective": _one_of("negative_sampling", "softmax", "skipgram"),
    "model.combine": _one_of("mean", "sum"),
    "train.loss_per": _one_of("token", "row", "batch"),
    "data.holdout_by": _one_of("text", "position"),
    "data.normalize": _one_of("speech"),
    "data.format": _one_of(*TEXT_FORMATS),
    "train.precision": _one_of("float32", "tensorfloat32", "bfloat16", "auto"),
    "optim.average": _one_of("off", "always", "recent", "ntasgd"),
    "parallel.coordinator": (_is_address, "a host and a port, such as node1:8476"),
    "parallel.mode": _one_of("jit", "pmap"),
}


_MODULES = ("model.module", "model.cell")


def check_config(config: ConfigDict) -> None:
    values = flatten(config)
    shared = flatten(base_config())
    task = values.get("task")
    is_built_in = isinstance(task, str) and task in shipped_configs()
    usual = flatten(get_config(str(task))) if is_built_in else shared
    # A module or a cell of the user's own reads the keys that are called as its fields are.
    own = (getattr(values.get(key), "__dataclass_fields__", ()) for key in _MODULES)
    known = {*usual, *(f"model.{name}" for names in own for name in names)}
    for key in usual:
        if key not in values:
            start = f"jaxlm.get_config({task!r})" if is_built_in else "base_config()"
            raise UsageError(
                f"the config has no key {key}; add it, or build the config from {start}"
            )
    for key, default in shared.items():
        if values[key] is None and default is not None:
            raise UsageError(f"{key} needs a value, such as {default!r}")
    for key, value in values.items():
        sections = ("optim.", "parallel.", "model.") if is_built_in else ("optim.", "parallel.")
        if key.startswith(sections) and ".".join(key.split(".")[:2]) not in known:
            raise no_such_key(key, known)
        for patterns, (allowed, wanted) in _RULES.items():
            unset = value is None and (key in shared or key in _MAY_BE_UNSET)
            applies = not unset and any(fnmatch(key, pattern) for pattern in patterns.split())
            if applies and (value is None or not allowed(value)):
                raise UsageError(f"{key} is {value}, but must be {wanted}")
    if not config.train.epochs and not values.get("model.ngrams"):
        raise UsageError(
            "train.epochs is 0, but must be at least 1, except for a classifier with model.ngrams"
        )
    if config.optim.learning_rate * config.optim.weight_decay >= 1:
        raise UsageError(
            "optim.learning_rate × optim.weight_decay is 1 or more, which wipes the weights; "
            "lower one"
        )
    if config.train.profile_from is not None and not config.train.profile_steps:
        raise UsageError(
            "train.profile_from is set, but train.profile_steps is 0; set it to the steps to trace"
        )
    hosts = config.parallel
    by_hand = [hosts[key] is not None for key in ("coordinator", "processes", "process_id")]
    if any(by_hand) and not (all(by_hand) and hosts.process_id < hosts.processes):
        raise UsageError(
            "set parallel.coordinator, "
            "parallel.processes and a smaller parallel.process_id together"
        )


def parse_options(key: str, text: str) -> dict[str, Any]:
    """Read `a=1, b="x"` as keyword arguments. Only literals are allowed, so no code runs."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise UsageError(
        f"{key} is {text!r}, but must be written as keyword arguments, "
        'such as "eps=1e-6, nesterov=True"'
    )
