"""The one place that knows older formats.

Each function takes what is stored and gives today's form. Nothing here writes, or imports JAX.
"""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxlm.config.loading import CHOSEN, flatten
from jaxlm.errors import FileError
from jaxlm.files import COPY_AGAIN, checksum, read_json

# Keys that a stored config may lack, each with the value that goes on as such a run began.
_FOR_ALL = {
    "data.holdout_by": "position",
    "data.holdout_seed": None,
    "train.profile_from": None,
    "train.validate_every": None,
    "parallel.cudnn": False,
    "parallel.deterministic": False,
}
_FOR_LANGUAGE_MODELS = {
    "data.normalize": None,
    "model.context": False,
    "model.context_dropout": 0.0,
}
_FOR_STREAMS_AND_SENTENCES = {
    "model.lock_masks": True,
    "train.follow_corpus": False,
    "train.dropout_warmup": 0.0,
    "train.embedding_rate": 1.0,
    "train.sampled_words": 0,
}
_BY_TASK: dict[str, dict[str, Any]] = {
    "awd": _FOR_STREAMS_AND_SENTENCES | {"train.rotate_columns": False},
    "sentence_lm": _FOR_STREAMS_AND_SENTENCES | {"train.join_lines": False},
    "classifier": {
        "data.weight_column": None,
        "lm.sampled_words": 0,
        "train.batch_shapes": None,
        "model.ngrams": False,
        "train.keep_classes": True,
        "train.round_sizes": False,
        "train.teacher": None,
        "student.size": 256,
        "student.augmented_texts": 30_000,
        "student.epochs": 3,
        "student.label_repeats": 3,
        "student.vector_weight": 8.0,
        "student.best_by": "loss",
        "student.learn_held_out": None,
        "student.drop_mult": 0.4,
    },
    "cbow": {
        "model.subwords": False,
        "model.shortest_ngram": 3,
        "model.longest_ngram": 6,
        "model.buckets": None,
    },
    "seq2seq": {"train.batch_shapes": None},
}
# Format 1 does not say who set a key. These are the values that it chose itself for a stream model.
_STREAM_DEFAULTS: dict[str, Any] = {
    "model.context": False,
    "train.epochs": 8,
    "train.dropout_warmup": 8.0,
    "optim.weight_decay": 0.08,
}
_PLAIN_RECIPE: dict[str, list[Any]] = {
    "model.lock_masks": [True],
    "train.rotate_columns": [False],
    "train.dropout_warmup": [0.0],
    "train.embedding_rate": [1.0],
    "optim.learning_rate": [0.012],
    "optim.average": ["off"],
}
_FOR_A_SMALL_CORPUS: dict[str, list[Any]] = {
    **_PLAIN_RECIPE,
    "model.hidden_size": [256, 384],
    "model.embedding_dropout": [0.14, 0.11],
    "model.input_dropout": [0.45, 0.35],
    "model.weight_dropout": [0.45, 0.35],
    "model.hidden_dropout": [0.36, 0.28],
    "model.output_dropout": [0.36, 0.28],
    "model.alpha": [8.0, 4.0],
    "model.beta": [4.0, 2.0],
    "train.epochs": [14, 10],
    "train.batch_size": [32],
    "train.bptt": [20],
    "optim.learning_rate": [0.02, 0.016],
    "optim.weight_decay": [0.16, 0.1],
}
# Nor does it list the files that a task saved.
_TOKENS = ("vocabulary.json", "tokenizer.json", "tokenizer.model")
_CODE = ("task", "model.module", "model.cell", "data.tokenizer", "data.source_tokenizer")
_SAVED = (
    *_TOKENS,
    *(f"source/{name}" for name in _TOKENS),
    *("labels.json", "teacher.json", "ngrams.safetensors", "counts.json", "pairs.json"),
    *(f"{key}.py" for key in _CODE),
)
_MOST_NGRAM_WEIGHTS = 2**22  # Of words, in an early classifier. The rarest n-grams made way.


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's or an export's settings, with every key that they lack."""
    keys = flatten(stored)
    added = _FOR_ALL | _BY_TASK.get(stored["task"], {})
    if "data.backwards" in keys and "model.cell" in keys:
        added |= _FOR_LANGUAGE_MODELS
    filled = copy.deepcopy(stored)
    for key, value in added.items():
        section, name = key.split(".")
        filled.setdefault(section, {}).setdefault(name, value)
    return filled


def run_record(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The whole of a run's config.json."""
    record = config(stored)
    chosen = flatten(record).keys() - flatten(stored).keys()
    if stored["format_version"] == 1:
        chosen |= _chosen_in_format_1(stored) | _default_tokenizer(stored)
        record["origins"] = {}
        saved = (name for name in _SAVED if (folder / name).exists())
        record["files"] = {name: checksum(folder / name) for name in saved}
        if stored["task"] == "seq2seq" and not _pairs_file(folder).get("few_shapes"):
            record["train"]["batch_shapes"] = 7
    record["origins"] = dict.fromkeys(sorted(chosen), CHOSEN) | record["origins"]
    return record


def _default_tokenizer(stored: dict[str, Any]) -> set[str]:
    """Format 1 had a fixed one for each task."""
    usual = {"classifier": "ulmfit", "cbow": "basic_english"}.get(stored["task"], "whitespace")
    return {"data.tokenizer"} if stored["data"]["tokenizer"] == usual else set()


def _chosen_in_format_1(stored: dict[str, Any]) -> set[str]:
    keys = flatten(stored)
    is_own_task = stored["task"].startswith("code:")
    if stored["task"] != "awd" and not is_own_task:
        return set()
    is_unusual = is_own_task or keys["train.init_from"] or keys["model.module"]
    if is_unusual or "train.follow_corpus" not in keys:
        usual = _PLAIN_RECIPE
    else:
        usual = _FOR_A_SMALL_CORPUS if keys["train.follow_corpus"] else {}
    defaults = {key for key, value in _STREAM_DEFAULTS.items() if keys.get(key) == value}
    return defaults | {key for key, values in usual.items() if keys.get(key) in values}


def check_saved_files(stored: dict[str, Any], folder: Path) -> None:
    """Format 1 has no checksums for these, but JSON that is cut short or zeroed does not parse."""
    if stored["format_version"] == 1:
        for name in stored["files"]:
            if name.endswith(".json"):
                read_json(folder / name)
            elif name == "ngrams.safetensors" and not _are_sound_ngrams(folder / name):
                raise FileError(folder / name, f"is missing or damaged; {COPY_AGAIN}")


def _are_sound_ngrams(path: Path) -> bool:
    """As far as can be told without a checksum."""
    try:
        arrays = safetensors.numpy.load_file(path)
        keys = arrays["word_keys"], arrays["character_keys"]
        idfs = np.r_[arrays["word_idf"], arrays["character_idf"]]
    except (KeyError, safetensors.SafetensorError):
        return False
    keys_rise = all((some[1:] > some[:-1]).all() for some in keys)
    return keys_rise and bool((idfs >= 1).all() and np.isfinite(arrays["weights"]).all())


def progress(stored: dict[str, Any]) -> dict[str, Any]:
    """A manifest's progress.

    Format 1 kept the text of each mistake, which is never written again.
    """
    stored = copy.deepcopy(stored)
    validations = stored["validations"]
    if not any("contest" in validation for validation in validations):
        return stored
    first = validations[0]
    by_perplexity = first["score"] == first["metrics"].get("perplexity")
    for validation in validations:
        validation["group"] = validation.pop("contest")
        # Fine-tuning was scored by its loss.
        if by_perplexity and validation["group"] == first["group"]:
            validation["score"] = validation["metrics"]["perplexity"]
        report = validation["metrics"].get("_report", {})
        if "mistakes" in report:
            report["mistakes"] = [[None, None, *others] for _, *others in report["mistakes"]]
            report.setdefault("coverage", [])
    return stored


def kept_mistakes(folder: Path) -> dict[float, str]:
    """The texts that a classifier of format 1 got wrong, by the probability that it gave each."""
    texts: dict[float, str] = {}
    for path in folder.glob("checkpoints/*/manifest.json"):
        try:
            validations = json.loads(path.read_bytes())["progress"]["validations"]
        except (ValueError, KeyError):
            continue
        for validation in validations:
            if "contest" in validation:
                mistakes = validation["metrics"].get("_report", {}).get("mistakes", [])
                texts |= {probability: text for text, *_, probability in mistakes}
    return texts


def ngram_recipe(folder: Path) -> dict[str, Any]:
    """How the fit of a classifier's n-grams differed from today's. Early files have no metadata."""
    path = folder / "ngrams.safetensors"
    if not path.exists():
        return {}
    with safetensors.safe_open(path, "numpy") as stored:
        if stored.metadata():
            return {}
    return {"fewest_texts": 1, "scales": (1.0, 1.0), "few_classes": 0}


def lone_ngram_idfs(folder: Path) -> list[float]:
    """The inverse document frequencies that mark a classifier's n-grams of just one text.

    Early runs kept those, with no counts. But exp(idf - 1) is (texts + 1) / (count + 1), so each
    fit, a run's own or its start's, left a family of values whose highest has a count of one.
    """
    if not ngram_recipe(folder):
        return []
    with safetensors.safe_open(folder / "ngrams.safetensors", "numpy") as stored:
        word_idf = stored.get_tensor("word_idf")
        idfs = np.union1d(word_idf, stored.get_tensor("character_idf"))
        was_cut = len(word_idf) >= _MOST_NGRAM_WEIGHTS // len(stored.get_tensor("biases"))
    is_update = (folder / "start.json").exists()
    if was_cut or not is_update:
        texts = _fewest_texts(read_json(folder / "labels.json"), folder / "rows.safetensors")
        return [idf for idf in idfs.tolist() if 2 * np.exp(idf - 1) > texts]
    texts = _fewest_texts(read_json(folder / "start.json")["labels"], folder / "start.safetensors")
    if 2 * np.exp(idfs[-1] - 1) <= texts:
        return []
    lone: list[float] = []
    for idf in idfs[::-1].tolist():
        counts = 2 * np.exp(np.subtract(lone, idf))
        if not np.isclose(counts, counts.round(), rtol=1e-5).any():
            lone.append(idf)
    return lone


def _fewest_texts(labels: dict[str, Any], rows: Path) -> int:
    """No more than a classifier was trained on."""
    keys = safetensors.numpy.load_file(rows)["trained"] if rows.exists() else ()
    return len(keys) or (max if labels["multiple"] else sum)(labels["counts"])


def kept_pairs(folder: Path) -> list[Any]:
    """The validation pairs that a translator of format 1 kept, as tokens."""
    return _pairs_file(folder).get("samples", [])


def _pairs_file(folder: Path) -> dict[str, Any]:
    path = folder / "pairs.json"
    return read_json(path) if path.exists() else {}


def teacher_record(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A run's teacher.json. Format 1 followed none of the teacher's modules but one setting."""
    pooling = folder / "1_Pooling/config.json"
    by_first_token = pooling.exists() and read_json(pooling).get("pooling_mode_cls_token")
    return {"steps": ["cls" if by_first_token else "mean"]} | stored
