"""From a config as it was given, and what is known of its run, to the values that it trains with.

`resolve` is the only code that chooses a value. It reads no file, and changes nothing. The user's
values always win.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxlm.config import recipes
from jaxlm.config.checks import check_config
from jaxlm.config.loading import CHOSEN, FILE, PRESET, USER, flatten, frozen, origins
from jaxlm.config.storing import CODE, to_stored
from jaxlm.errors import FileError

Values = Mapping[str, Any]  # By dotted key.
NGRAM_KEYS = ("model.subwords", "model.shortest_ngram", "model.longest_ngram")
_FOR_SKIP_GRAM_OR_SUBWORDS = {"optim.learning_rate": 0.2, "train.max_repeats": 8.0}
# On a few validation texts, the loss is the steadiest figure.
_FOR_AN_UPDATE = {"train.epochs": 6, "train.best_by": "loss"}
_BESIDE_THE_NETWORK = "seed", "train.class_weights"
# How the log speaks of a choice. The first pattern that fits a key has its phrase.
_PHRASES = {
    "data.holdout": "a held-out share of {}",
    "data.max_vocab": "at most {:,} words",
    "model.embedding_size": "an embedding of {}",
    "model.hidden_size": "{} hidden units",
    "model.layers": "a depth of {}",
    "model.adaptive_cutoffs": "an adaptive softmax",
    "train.sampled_words": "a sample of the words in each step",
    "train.join_lines": "joined lines",
    "lm.epochs": "no language-model stage",
    "student.augmented_texts": "{:,} augmented texts",
    "student.epochs": "a single epoch",
    "train.epochs": "{} epochs",
    "train.batch_size": "batches of {} rows",
    "train.bptt": "windows of {} tokens",
    "optim.learning_rate": "a learning rate of {}",
    "model.*_dropout model.alpha model.beta optim.weight_decay": "other dropouts and penalties",
    "*": "a few lesser settings",
}


class StoredConfig(NamedTuple):
    """What a run folder's config says."""

    path: Path
    values: Values
    origins: Mapping[str, str]
    is_imported: bool = False


@dataclasses.dataclass(frozen=True)
class Facts:
    """What is known so far. Reading the data needs some values, so more is known after that."""

    begun: StoredConfig | None = None  # This very run, if it is being resumed.
    start: StoredConfig | None = None  # The run whose weights it starts from,
    inherited: Sequence[str] = ()  # and the keys whose values those weights need.
    starts_from_vectors: bool = False  # It takes only that run's word vectors.
    is_update: bool = False  # It keeps a classifier's classes.
    has_own_softmax: bool = False  # A model of the user's own, which cannot be sampled.
    has_own_step: bool = False  # A step of the user's own, which may keep no average.
    has_validation_text: bool = False
    characters: int = 0  # In the training text.
    tokenizer: str | None = None  # What `auto` came to.
    counts: Any = None  # A language model's: how often each id occurs in the training text.
    speed: float = 0.0  # Multiplications a second, if the time is limited.
    vocabulary_size: int = 0  # Of a classifier's language model.
    classes: int = 0  # A new classifier's,
    texts: int = 0  # and its training texts, with or without labels.
    has_one_label: bool = False  # For each of those that has any.
    needs_network: bool = True  # If not, a classifier of a few texts may be its n-grams alone.
    ngram_rows: int = 0  # How many the word vectors' character n-grams need.


class Resolved(NamedTuple):
    config: ConfigDict  # Frozen, with each key's origin.
    notes: list[str]  # What was chosen and why, for the log.


def resolve(given: ConfigDict, facts: Facts) -> Resolved:
    """A key is open to choice only while it is as the config file had it. The first choice holds.

    A resumed run has the choices that it began with, and no others.
    """
    origin_of = origins(given)
    values = {key: given[key] for key in origin_of}
    chosen: dict[str, Any] = {}
    notes = []

    def choose(offered: Values, reason: str = "") -> None:
        open_keys = (key for key in offered if origin_of.get(key) == FILE and key not in chosen)
        taken = {key: offered[key] for key in open_keys}
        changed = {key: value for key, value in taken.items() if value != values[key]}
        if reason and changed:
            notes.append(f"{reason}, jaxlm chose {_listed(changed)}. Any key that you set wins.")
        chosen.update(taken)
        values.update(taken)

    if begun := facts.begun:
        choose({key: begun.values[key] for key, by in begun.origins.items() if by == CHOSEN})
    if facts.start:
        chosen |= _inherited(frozen(given, chosen), facts.start, facts.inherited)
        values |= chosen
    if not facts.begun:
        for offer in _offers(values, origin_of, facts):
            choose(*offer)
    config = frozen(given, chosen)
    if notes:
        check_config(config)
    return Resolved(config, notes)


def _inherited(config: ConfigDict, start: StoredConfig, keys: Sequence[str]) -> dict[str, Any]:
    """The start's weights fit no other values of these keys, so the user's are refused."""
    ours = flatten(to_stored(config))
    origin_of = origins(config)
    taken: dict[str, Any] = {}
    for key in (key for key in keys if key in ours and key in start.values):
        theirs = start.values[key]
        if ours[key] == theirs:
            # No recipe may change it now. Code and files are stored by name, and stay as given.
            if origin_of[key] == FILE and config[key] == theirs:
                taken[key] = theirs
        elif str(theirs).startswith(CODE):
            problem = f"has a {key} of its own; start from the config file that defines it"
            raise FileError(start.path, problem)
        elif origin_of[key] == USER:
            problem = f"has {key}={theirs}, and cannot take {ours[key]}; leave that key out"
            raise FileError(start.path, problem)
        else:
            taken[key] = theirs
    return taken


def _offers(
    values: Values, origin_of: Mapping[str, str], facts: Facts
) -> Iterator[tuple[Values, str]]:
    """Values that suit the run, each set with any reason to log. `values` follows the choices."""
    if facts.start and not (facts.starts_from_vectors or facts.start.is_imported):
        yield _holding_out_alike(values, facts.start.values), ""
    if facts.tokenizer:
        yield {"data.tokenizer": facts.tokenizer}, ""
    if facts.has_own_step:
        yield {"optim.average": "off"}, ""
    if "train.follow_corpus" in values:
        yield from _for_a_language_model(values, origin_of, facts)
    if "model.objective" in values:
        yield from _for_word_vectors(values, facts)
    if "model.ngrams" in values:
        yield from _for_a_classifier(values, origin_of, facts)
    if facts.vocabulary_size:
        is_large = facts.vocabulary_size >= recipes.LARGE_VOCABULARY
        yield {"lm.sampled_words": recipes.SAMPLED_WORDS if is_large else 0}, ""


def _holding_out_alike(ours: Values, theirs: Values) -> dict[str, Any]:
    """Or this run would validate on lines that its start was trained on."""
    seed = theirs["seed"] if theirs["data.holdout_seed"] is None else theirs["data.holdout_seed"]
    offered = {} if seed == ours["seed"] else {"data.holdout_seed": seed}
    names = {_data_name(values) for values in (ours, theirs)}
    if len(names) == 1:
        offered["data.holdout_by"] = theirs["data.holdout_by"]
        offered["data.holdout"] = min(ours["data.holdout"], theirs["data.holdout"])
    return offered


def _data_name(values: Values) -> str:
    stored = to_stored({key: values[f"data.{key}"] for key in ("train", "dir")}, "data.")
    return Path(str(stored["train"] or stored["dir"])).name


def _for_a_language_model(
    values: Values, origin_of: Mapping[str, str], facts: Facts
) -> Iterator[tuple[Values, str]]:
    is_stream = "train.bptt" in values
    is_fine_tuning = values["train.init_from"] is not None
    if is_fine_tuning and is_stream:
        yield recipes.PLAIN_RECIPE, "For fine-tuning"
    if not values["train.follow_corpus"]:
        return
    yield {"train.precision": "auto"}, ""
    if facts.has_own_softmax:
        yield {key: values[key] for key in recipes.SOFTMAX_KEYS}, ""
    by_length = recipes.for_characters(facts.characters)
    if facts.has_validation_text:
        by_length.pop("data.holdout", None)
    yield by_length, f"For {facts.characters:,} characters"
    if facts.counts is None:
        return
    by_vocabulary = recipes.for_vocabulary(facts.counts)
    if is_fine_tuning:
        by_vocabulary.pop("model.adaptive_cutoffs", None)
    else:
        tokens = int(facts.counts.sum())
        given = {key: values[key] for key in recipes.open_keys(values) if origin_of[key] != FILE}
        if values["train.init_vectors"]:
            given["model.embedding_size"] = values["model.embedding_size"]
        small = recipes.for_small_corpus(tokens) if is_stream else {}
        scaled = recipes.for_scale({**values, **small, **given}, given, facts.counts, facts.speed)
        time = " and the time" if scaled and values["train.minutes"] else ""
        yield scaled or small, f"For {tokens:,} training tokens{time}"
    yield by_vocabulary, f"For {len(facts.counts):,} words"


def may_skip_network(config: ConfigDict) -> bool:
    """Whether this is a classifier of which the user has asked nothing that concerns a network."""
    set_keys = (key for key, origin in origins(config).items() if origin in (USER, PRESET))
    is_plain = all(key.startswith("data.") or key in _BESIDE_THE_NETWORK for key in set_keys)
    starts = config.train.init_from, config.train.init_vectors, config.train.get("teacher")
    return config.task == "classifier" and is_plain and not any(starts)


def _for_a_classifier(
    values: Values, origin_of: Mapping[str, str], facts: Facts
) -> Iterator[tuple[Values, str]]:
    if facts.start and facts.start.values["train.epochs"] == 0:
        yield {"train.epochs": 0}, ""
    if facts.is_update:
        yield _FOR_AN_UPDATE, ""
    if values["train.teacher"] and not facts.start:
        yield {"train.precision": "auto"}, ""
    has_length = values["train.minutes"] or values["train.max_steps"]
    has_epochs = {origin_of["train.epochs"], origin_of["student.epochs"]} != {FILE}
    if not facts.classes or has_length or has_epochs:
        return
    reason = f"For {facts.texts:,} texts in {facts.classes:,} classes"
    if values["train.teacher"]:
        yield recipes.for_student(facts.texts), reason
        return
    has_start = values["train.init_from"] or values["train.init_vectors"]
    wants_language_model = values["data.unlabelled"] is not None or origin_of["lm.epochs"] != FILE
    if values["model.ngrams"] and not (has_start or wants_language_model):
        stages = recipes.for_classes(facts.classes, facts.texts, facts.needs_network)
        if stages.get("train.epochs") == 0:
            reason += ", where a network would add nothing to the n-grams"
        yield stages, reason
        if facts.has_one_label:  # F1 is so noisy that a lucky early epoch could end the run.
            yield {"train.best_by": "loss"}, ""
    yield {"train.patience": recipes.PATIENCE}, ""


def _for_word_vectors(values: Values, facts: Facts) -> Iterator[tuple[Values, str]]:
    """Subwords and skip-gram go on from the start's, unless the user says otherwise."""
    theirs = facts.start.values if facts.start and not facts.starts_from_vectors else {}
    if theirs.get("model.subwords"):
        yield {key: theirs[key] for key in NGRAM_KEYS}, ""
    if theirs.get("model.objective") == "skipgram" and values["model.combine"] == "mean":
        yield {"model.objective": "skipgram"}, ""
    if values["model.subwords"] or values["model.objective"] == "skipgram":
        yield _FOR_SKIP_GRAM_OR_SUBWORDS, ""
    if facts.ngram_rows:
        yield {"model.buckets": facts.ngram_rows}, ""


def _listed(changed: Values) -> str:
    said = {}
    for key, value in changed.items():
        patterns = next(some for some in _PHRASES if any(fnmatch(key, one) for one in some.split()))
        said[patterns] = _PHRASES[patterns].format(value)
    *others, last = (said[patterns] for patterns in _PHRASES if patterns in said)
    return f"{', '.join(others)} and {last}" if others else last
