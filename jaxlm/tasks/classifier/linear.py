"""Fitting a run's n-grams, and the plan of a classifier that has nothing else."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxlm.inference.classifier.history import History
from jaxlm.inference.classifier.metrics import Decision
from jaxlm.inference.classifier.ngrams import Ngrams, Recipe
from jaxlm.store import migrate
from jaxlm.store.progress import Metrics, Validation
from jaxlm.tasks.classifier.judging import Judge, summary
from jaxlm.tasks.classifier.updating import Update
from jaxlm.text.datasets.documents import keys_of, learns_from_validation
from jaxlm.training.task import Plan, public

_FOLDS = 10
# Cross-validation is for a set that is too small for a held-out share to tell much, and is quick.
_MOST_ROWS = 2000
_MOST_TOKENS = 300_000
_MOST_SCORES = 200_000  # Rows × classes.


def fit_ngrams(judge: Judge, update: Update | None, resumed: Path | None) -> Ngrams:
    """Give the judge each split's scores, and return the n-grams to keep.

    A share that was held out of the training file is scored first, and is then learnt from as well.
    """
    examples = judge.examples
    if resumed:
        examples.recipe = Recipe(**migrate.ngram_recipe(resumed))

    def fit(*splits: str) -> Ngrams:
        if update:
            return update.fit_ngrams(examples.labelled(*splits))
        return examples.fit_ngrams(*splits)

    history = resumed and History.load(resumed)
    if history:
        judge.ngram_scores["valid"] = history.valid_scores
    else:
        ngrams = fit("train")
        judge.ngram_scores["valid"] = ngrams.scores(examples.lines("valid"))
    if resumed and history:
        ngrams = Ngrams.load(resumed)
    elif learns_from_validation(examples.documents):
        ngrams = fit("train", "valid")
    if "test" in examples.documents:
        judge.ngram_scores["test"] = ngrams.scores(examples.lines("test"))
    return ngrams


def without_network(plan: Plan, judge: Judge, ngrams: Ngrams, is_update: bool) -> Plan:
    """The plan, with the figures that the trainer would otherwise find."""
    examples = judge.examples

    def validate() -> Metrics:
        estimate = None if is_update else _cross_validate(judge)
        figures = judge.figures("valid", None, judge.validation_decision(None))
        return figures | {"_estimate": estimate}

    def conclude(validations: Sequence[Validation]) -> Metrics:
        stored = validations[0].metrics
        estimate = stored["_estimate"] or judge.estimate(validations, ("loss", 1))
        result = {"params": ngrams.weights.size + ngrams.biases.size, "estimate": estimate}
        if "test" in examples.documents:
            decision = Decision.of(stored, examples.labels)
            result["test"] = public(judge.figures("test", None, decision))
        return result

    return dataclasses.replace(plan, validate=validate, conclude=conclude)


def _cross_validate(judge: Judge) -> Metrics | None:
    """Set the judge's decision from all the rows, and return the estimate; if that is cheap.

    The held-out share is one of the folds.
    """
    examples = judge.examples
    train = examples.documents["train"]
    keys = keys_of(train.rows + examples.documents["valid"].rows)
    texts = len(set(keys.tolist()))
    most_rows = min(_MOST_ROWS, _MOST_SCORES / len(examples.labels.names))
    is_cheap = texts <= most_rows and train.corpus.size <= _MOST_TOKENS
    if not (is_cheap and learns_from_validation(examples.documents)):
        return None
    every = examples.labelled("train", "valid")
    folds = np.full(len(keys), -1)
    folds[: len(train.rows)] = examples.folds("train", _FOLDS - 1)
    scores = np.zeros(every.truth.shape)
    scores[folds == -1] = judge.ngram_scores["valid"]
    for fold in range(folds.max() + 1):
        ngrams = Ngrams.fit(*every.only(folds != fold), examples.recipe)
        scores[folds == fold] = ngrams.scores(every.only(folds == fold).lines)

    def decision(marks: np.ndarray) -> Decision:
        return judge.fitted(None, scores[marks], every.truth[marks], every.row_weights[marks])

    judge.decision = decision(np.ones(len(folds), bool))
    answers = judge.decision.judged(None, scores, every.truth).chosen
    for fold in np.unique(folds) if examples.labels.multiple else ():
        chosen = decision(folds != fold).judged(None, scores, every.truth).chosen
        answers[folds == fold] = chosen[folds == fold]
    # The folds' models share most of their rows, and so their errors (Nadeau and Bengio, 2003).
    worth = texts / (1 + _FOLDS / (_FOLDS - 1))
    return summary(every.truth, answers, "cross-validated", texts, worth)
