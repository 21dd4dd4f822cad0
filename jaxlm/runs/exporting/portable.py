"""Writing a portable export, and comparing it with its run. Nothing here imports JAX."""

import dataclasses
import itertools
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.choosing import ONNX
from jaxlm.config.loading import flatten, get_config
from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import CODE, PATH_KEYS, own_code, to_stored
from jaxlm.errors import UsageError, log
from jaxlm.files import files_in, write_json
from jaxlm.inference.classifier.metrics import decide
from jaxlm.inference.classifier.model import LABELS_FILE, Classifier
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.inference.translator.metrics import ERROR_RATES, translation_metrics
from jaxlm.inference.translator.model import Translator
from jaxlm.inference.translator.search import PairSettings
from jaxlm.runs.exporting.model_card import model_card
from jaxlm.store.export_folder import CARD, SETTINGS, draft_of, write_manifest
from jaxlm.store.progress import Metrics
from jaxlm.store.weights import in_float32
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.predictor import read_independently
from jaxlm.text.scores import perplexity
from jaxlm.text.tokenizers.table import find_tokenizer

_COMPARED_LINES = 5000  # The most validation lines on which an export is compared with its run.
_A_TEACHER = "<left out>"  # A name on the Hub cannot be told from a folder's.


def export_portable(
    model: Any, folder: Path, int8: bool, result: Metrics, open_export: Callable[[Path], Any]
) -> list[Path]:
    """Returns the files. The model card has the figures of `result`."""
    config = model.config
    for key, code in own_code(config).items():
        raise UsageError(
            f"{key} is {code.__name__}, which is Python code of your own, "
            "and a portable model holds no code; use the run folder itself"
        )
    write, compare = _BY_KIND[type(model)]
    backend = pkgutil.resolve_name(ONNX[config.task])
    params = in_float32(model._origin.weights)
    with draft_of(folder) as draft:
        for name in backend.graphs if params else ():
            (draft / name).write_bytes(backend.build(name, config, params, int8))
        settings = write(model, draft, int8)
        write_json(draft / SETTINGS, {"int8": int8, **settings, "config": _shareable(config)})
        labels = model.labels if isinstance(model, Classifier) else ()
        (draft / CARD).write_text(model_card(config.task, result, labels), encoding="utf-8")
        write_manifest(draft)
        exported = open_export(draft)
        try:
            verdict = compare(model, exported)
        except UsageError as error:
            verdict = (
                f"It was not compared with the run, whose validation text cannot be read: {error}"
            )
    files = list(files_in(folder).values())
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    precision = "int8" if int8 else "float32"
    log.warning(f"{folder} takes {megabytes:,.2f} MB in {precision}. {verdict}.")
    return files


def _shareable(config: ConfigDict) -> dict[str, Any]:
    """With nothing that names this machine's files, modules or hosts.

    A key that a user's config file added may hold anything, so only the task's own are kept.
    """
    stored = flatten(to_stored(config))
    own_keys = flatten(get_config(config.task))
    shared: dict[str, Any] = {}
    for key, value in stored.items():
        if key not in own_keys:
            continue
        if key in (*PATH_KEYS, "parallel.coordinator") or str(value).startswith(CODE):
            value = None
        elif value and key.endswith("tokenizer") and key.startswith("data."):
            value = find_tokenizer(value).name
        elif value and key == "train.teacher":
            value = _A_TEACHER
        section, _, name = key.rpartition(".")
        (shared.setdefault(section, {}) if section else shared)[name] = value
    return shared


def _write_language_model(model: LanguageModel, folder: Path, int8: bool) -> dict[str, Any]:
    model._processor.save(folder)
    if frequencies := model._word_frequencies():
        # An older run may have counts of rare words.
        data = DataSettings.of(model.config)
        frequencies.without_rare(data, model._processor.vocabulary).save(folder)
    return {"start_id": model.start_id}


def _compare_language_models(run: LanguageModel, exported: LanguageModel) -> str:
    valid = itertools.islice(run._validation_text().each_line(), _COMPARED_LINES)
    lines = list(map(run._backend.framed, valid))
    ours, theirs = (
        perplexity(-np.concatenate(read_independently(one._backend, lines, None)).mean())
        for one in (exported, run)
    )
    change = f"{ours:.2f} against the run's {theirs:.2f} ({ours / theirs - 1:+.2%})"
    return f"On {len(lines):,} validation lines, each read alone, its perplexity is {change}"


def _write_classifier(model: Classifier, folder: Path, int8: bool) -> dict[str, Any]:
    model._processor.save(folder)
    write_json(folder / LABELS_FILE, dataclasses.asdict(model._labels))
    if ngrams := model._repeated_ngrams():
        ngrams.save_small(folder) if int8 else ngrams.save(folder)
    calibration, thresholds = model._decision
    return {
        "calibration": calibration._asdict(),
        "thresholds": None if thresholds is None else thresholds.tolist(),
    }


def _compare_classifiers(run: Classifier, exported: Classifier) -> str:
    """The n-grams may have learnt the whole texts, which would hide a loss."""
    valid = spelt_lines(run._own_rows.documents()["valid"].corpus)
    spelt = [line[: len(line) // 2 + 1] for line in itertools.islice(valid, _COMPARED_LINES)]
    ours = exported._of_tokens(spelt)
    theirs = run._of_tokens(spelt)
    thresholds = run._decision.thresholds
    is_other = decide(ours, thresholds) != decide(theirs, thresholds)
    moves = abs(ours - theirs).max(axis=1)
    return (
        f"Given half of each of {len(spelt):,} validation texts, it differs from the run on "
        f"{is_other.any(axis=1).sum():,}; "
        f"a probability moves by {moves.mean():.4f} on average, and {moves.max():.4f} at most"
    )


def _write_translator(model: Translator, folder: Path, int8: bool) -> dict[str, Any]:
    model._processors.save(folder)
    return {"length_ratio": model._searcher.length_ratio}


def _compare_translators(run: Translator, exported: Translator) -> str:
    settings = PairSettings.of(run.config)
    sources, targets = (
        list(itertools.islice(spelt_lines(side), _COMPARED_LINES))
        for side in run._validation_pairs()
    )
    figure = settings.best_by if settings.best_by in ERROR_RATES else "bleu"
    ours, theirs = (
        translation_metrics(one._searcher, one._backend, settings, sources, targets)[figure]
        for one in (exported, run)
    )
    change = f"{ours:.2f} against the run's {theirs:.2f} ({ours - theirs:+.2f})"
    name = "BLEU" if figure == "bleu" else figure.replace("_", " ")
    return f"On {len(sources):,} validation pairs, its {name} is {change}"


# How to write all but its graphs, which gives its settings; and how to compare it with its run.
_BY_KIND: dict[type, tuple[Callable[..., dict[str, Any]], Callable[..., str]]] = {
    LanguageModel: (_write_language_model, _compare_language_models),
    Classifier: (_write_classifier, _compare_classifiers),
    Translator: (_write_translator, _compare_translators),
}
