"""Settings that follow the data: a language model's sizes and recipe, and a classifier's stages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Counts = Any  # A NumPy array. NumPy is not imported, so that --help is quick.

LARGE_CORPUS = 1_500_000  # Tokens.
LARGE_VOCABULARY = 16_000
SAMPLED_WORDS = 256
SOFTMAX_KEYS = ("model.adaptive_cutoffs", "train.sampled_words")

_PLAIN_TRAINING: dict[str, Any] = {
    "model.lock_masks": True,
    "train.epochs": 8,
    "train.rotate_columns": False,
    "train.dropout_warmup": 0.0,
    "train.embedding_rate": 1.0,
    "optim.learning_rate": 0.012,
    "optim.weight_decay": 0.08,
    "optim.average": "off",
}
# The stream model, without what was tuned for training it from scratch on a million tokens.
PLAIN_RECIPE = {"model.context": False, "model.context_dropout": 0.0, **_PLAIN_TRAINING}

_SMALL = {**_PLAIN_TRAINING, "train.epochs": 10}
# With fewer training tokens than each number, these take the place of its defaults.
SMALL_CORPORA: dict[int, dict[str, Any]] = {
    75_000: {
        **_SMALL,
        "model.hidden_size": 256,
        "model.embedding_dropout": 0.14,
        "model.input_dropout": 0.45,
        "model.weight_dropout": 0.45,
        "model.hidden_dropout": 0.36,
        "model.output_dropout": 0.36,
        "model.alpha": 8.0,
        "model.beta": 4.0,
        "train.batch_size": 32,
        "train.bptt": 20,
        "optim.learning_rate": 0.02,
        "optim.weight_decay": 0.16,
    },
    500_000: {
        **_SMALL,
        "model.hidden_size": 384,
        "model.embedding_dropout": 0.11,
        "model.input_dropout": 0.35,
        "model.weight_dropout": 0.35,
        "model.hidden_dropout": 0.28,
        "model.output_dropout": 0.28,
        "model.alpha": 4.0,
        "model.beta": 2.0,
        "train.batch_size": 32,
        "optim.learning_rate": 0.016,
        "optim.weight_decay": 0.1,
    },
}


class Size(NamedTuple):
    least_read: float  # Tokens. With time for fewer, a smaller model that reads more does better.
    embedding: int
    hidden: int
    rows: int
    rate: float


_SIZES = (
    Size(0, 96, 192, 48, 0.008),
    Size(4e6, 128, 256, 64, 0.007),
    Size(10e6, 192, 384, 96, 0.006),
    Size(25e6, 256, 512, 128, 0.006),
    Size(60e6, 256, 768, 128, 0.004),
    Size(150e6, 384, 1024, 256, 0.003),
    Size(500e6, 512, 1536, 512, 0.002),
)
_USUAL_SIZE = _SIZES[3]  # The least, unless the time is limited.
_USUAL_READ = 15e6  # Tokens, in whole passes.
_MOST_EPOCHS = 8
_MANY_EPOCHS = 5  # Their dropout needs a wider model.
_ROW_LENGTH = 16  # Of the sentence model. The stream model has half the rows, twice as long.
_CUTOFFS = (1000, 3000, 9000, 27_000, 81_000, 243_000)
# A small model would spend most of its scoring time in so coarse a softmax, so it has these.
_FINE_CUTOFFS = tuple(64 * round(8 * (4 / 3) ** step) for step in range(22))
_SOFTMAX_ROWS = 1500  # About as many as a token meets in training.
_OVERHEAD = 250_000  # A token's other work, as so many multiplications.
_FULL_REGULARISATION = {
    "model.embedding_dropout": 0.08,
    "model.input_dropout": 0.25,
    "model.weight_dropout": 0.25,
    "model.hidden_dropout": 0.2,
    "model.output_dropout": 0.2,
    "model.context_dropout": 0.5,
    "model.alpha": 1.0,
    "model.beta": 0.5,
}
# Each row is the least number of characters, the held-out share, and the most words.
_BY_CHARACTERS = ((20e6, 0.01, 60_000), (100e6, 0.002, 100_000), (500e6, 0.0005, 200_000))
_DATA_KEYS = ("data.holdout", "data.max_vocab")
_SCALED_KEYS = (
    *_DATA_KEYS,
    *_FULL_REGULARISATION,
    *("model.embedding_size", "model.hidden_size", "model.layers", "model.projection"),
    *("model.adaptive_cutoffs", "model.lock_masks"),
    *("train.epochs", "train.batch_size", "train.valid_batch_size", "train.bptt"),
    *("train.join_lines", "train.sampled_words", "train.validate_every", "train.precision"),
    *("train.dropout_warmup", "train.embedding_rate"),
    *("optim.learning_rate", "optim.weight_decay", "optim.average"),
)


# From fewer texts of each class than these, a new network adds nothing to the n-grams; or little.
_ROWS_FOR_A_NETWORK = 20
_ROWS_FOR_A_LANGUAGE_MODEL = 200
_SHORT_STAGES = {
    "model.embedding_size": 96,
    "model.weight_dropout": 0.0,
    "lm.epochs": 0,
    "train.epochs": 6,
    "train.batch_shapes": 3,
    "train.best_by": "loss",
    "train.label_smoothing": 0.0,
    "optim.learning_rate": 0.015,
}
# In one epoch there is no checkpoint to choose, which a few validation texts would do badly.
_SHORT_STUDENT = {
    "student.augmented_texts": 38_000,
    "student.epochs": 1,
    "student.label_repeats": 6,
    "student.drop_mult": 0.1,
    "student.learn_held_out": True,
    "train.batch_shapes": 3,
}
_FEW_TEXTS = 2000  # For a student, with or without labels.
PATIENCE = 4  # Epochs of a classifier's stage.


def for_classes(classes: int, texts: int, needs_network: bool) -> dict[str, Any]:
    """For a classifier that starts from nothing. `texts` has the unlabelled ones too."""
    per_class = texts / classes
    if per_class < _ROWS_FOR_A_NETWORK and not needs_network:
        return {"train.epochs": 0}
    return _SHORT_STAGES if per_class < _ROWS_FOR_A_LANGUAGE_MODEL else {}


def for_student(texts: int) -> dict[str, Any]:
    return _SHORT_STUDENT if texts < _FEW_TEXTS else {}


def open_keys(values: Mapping[str, Any]) -> set[str]:
    """Those of a config's keys that a recipe may set."""
    if "train.follow_corpus" not in values:
        return set()
    return {*_SCALED_KEYS, *(PLAIN_RECIPE if "train.bptt" in values else ())} & values.keys()


def for_small_corpus(tokens: int) -> dict[str, Any]:
    return next((values for limit, values in SMALL_CORPORA.items() if tokens < limit), {})


def for_characters(characters: int) -> dict[str, Any]:
    """What must be settled before the text is tokenized."""
    fitting = [values for least, *values in _BY_CHARACTERS if characters >= least]
    return dict(zip(_DATA_KEYS, fitting[-1], strict=True)) if fitting else {}


def for_vocabulary(
    counts: Counts, least: int = LARGE_VOCABULARY, possible: Sequence[int] = _CUTOFFS
) -> dict[str, Any]:
    """An adaptive softmax pays only if the first words are the commonest."""
    if len(counts) < least:
        return {}
    head = possible[0]
    is_in_order = counts[:head].sum() >= 0.9 * counts[counts.argsort()[-head:]].sum()
    cutoffs = [cutoff for cutoff in possible if 1.25 * cutoff < len(counts) and is_in_order]
    return {
        "model.adaptive_cutoffs": ",".join(map(str, cutoffs)),
        "train.sampled_words": SAMPLED_WORDS,
    }


def _multiplications(keys: Mapping[str, Any], softmax_rows: int) -> float:
    """For each token of training, roughly."""
    embedding = keys["model.embedding_size"]
    hidden = keys["model.hidden_size"]
    recurrent = 4 * hidden * (embedding + hidden * (2 * keys["model.layers"] - 1))
    return 3 * (recurrent + embedding * (hidden + softmax_rows) + _OVERHEAD)


def for_scale(
    usual: Mapping[str, Any],
    given: Mapping[str, Any],
    counts: Counts,
    speed: float,
) -> dict[str, Any]:
    """The model and its recipe, or nothing if the usual ones suit.

    Args:
        usual: Every key, as it would be otherwise.
        given: The keys that the user set.
        counts: How often each id occurs in the training text.
        speed: The multiplications that training does in a second.
    """
    tokens = counts.sum()
    is_large = tokens >= LARGE_CORPUS
    epochs = min(max(round(_USUAL_READ / tokens), 1), _MOST_EPOCHS)
    epochs = given.get("train.epochs", epochs if is_large else usual["train.epochs"])
    sizes = [size for size in _SIZES if size.least_read <= max(8 * tokens, _USUAL_SIZE.least_read)]
    if usual["train.minutes"] is None:
        if not is_large:
            return {}
        least = _SIZES[4] if epochs >= _MANY_EPOCHS else _USUAL_SIZE
        size = max(least, *(size for size in sizes if size.least_read <= epochs * tokens))
        return {**_recipe(usual, size, epochs, counts), "train.epochs": epochs, **given}

    work = 60 * usual["train.minutes"] * speed
    enough = 0.4 * epochs * tokens  # A model that reads this much is not short of time.
    if not is_large and work / _multiplications(usual, len(counts)) >= enough:
        return {}

    def read_by(size: Size) -> float:
        keys = {**usual, **_shape(usual, size), **given}
        return work / _multiplications(keys, min(len(counts), _SOFTMAX_ROWS))

    def has_time(size: Size) -> bool:
        least = min(size.least_read, enough) if size <= _USUAL_SIZE else size.least_read
        return read_by(size) >= least

    size = max(filter(has_time, sizes if is_large else sizes[:3]))
    return {**_recipe(usual, size, read_by(size) / tokens, counts), **given}


def _shape(usual: Mapping[str, Any], size: Size) -> dict[str, Any]:
    return {
        "model.embedding_size": size.embedding,
        "model.hidden_size": size.hidden,
        "model.layers": usual["model.layers"] if usual["model.cell"] == "qrnn" else 1,
        "model.projection": True,
    }


def _recipe(usual: Mapping[str, Any], size: Size, passes: float, counts: Counts) -> dict[str, Any]:
    """A text that is read once needs no dropout."""
    tokens = counts.sum()
    strength = min(float(passes - 1) / 5, 1.0) if passes >= 1.75 else 0.0
    is_small = size < _USUAL_SIZE or (size == _USUAL_SIZE and "train.bptt" not in usual)
    cutoffs = _FINE_CUTOFFS if is_small else _CUTOFFS
    values = _shape(usual, size) | for_vocabulary(counts, 5000, cutoffs)
    values |= {key: round(strength * rate, 3) for key, rate in _FULL_REGULARISATION.items()}
    values |= {
        "model.lock_masks": False,
        "train.dropout_warmup": round(float(passes), 1) if strength else 0.0,
        "train.embedding_rate": 2.0,
        "train.valid_batch_size": 32,
        "optim.learning_rate": round(size.rate * (1 + strength / 2), 4),
        "optim.weight_decay": round(0.03 + 0.07 * strength, 3),
        "optim.average": "off",
    }
    if "train.bptt" in usual:
        values |= {"train.batch_size": size.rows // 2, "train.bptt": 2 * _ROW_LENGTH}
    else:
        values |= {"train.join_lines": True, "train.batch_size": size.rows}
    between_validations = max(5e6, tokens / 10)
    if tokens > 1.5 * between_validations:
        values["train.validate_every"] = int(between_validations / (size.rows * _ROW_LENGTH))
    return values
