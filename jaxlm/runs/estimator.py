"""`jaxlm.TextClassifier`: the classifier as a scikit-learn estimator."""

import contextlib
import copy
import io
import itertools
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from jaxlm.config import get_config
from jaxlm.errors import Place
from jaxlm.inference.classifier.metrics import decide
from jaxlm.runs.loading import load
from jaxlm.runs.training import train
from jaxlm.text.datasets.labels import as_typed_alike, is_matrix, list_items, plain_value
from jaxlm.text.records.cells import cell_text, is_sequence
from jaxlm.text.records.decoding import normalise

_one_at_a_time = threading.Lock()  # Training changes the process's logging and JAX's settings.


def _texts(given: Any) -> list[str]:
    """A missing text is a blank one."""
    if isinstance(given, str | bytes | Mapping) or sparse.issparse(given):
        raise ValueError(f"expected a list of texts, not a {type(given).__name__}")
    cells = np.asarray(given if hasattr(given, "__array__") else list(given), object)
    if cells.ndim == 2 and cells.shape[1] == 1:
        cells = cells[:, 0]
    if cells.ndim != 1:
        raise ValueError(f"expected one column of texts, not the shape {cells.shape}")
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) and str(cell) not in ("None", "nan", "<NA>"):
            raise ValueError(f"row {row} is a {type(cell).__name__}; give each row as raw text")
    return [cell if isinstance(cell, str) else "" for cell in cells]


def _weights(given: Any, count: int) -> list[float]:
    weights = np.asarray(given, float)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has the shape {weights.shape}; give one for each text")
    if not weights.any():
        raise ValueError("every sample_weight is zero; give some text a weight over zero")
    return weights.tolist()


def _is_collection(row: Any) -> bool:
    return isinstance(row, set | frozenset) or is_sequence(row)


def _is_missing(label: Any) -> bool:
    return not _is_collection(label) and not cell_text(label).strip()


def _rows(y: Any) -> list[Any]:
    """Each text's label or labels as plain Python values, or None if it has no label."""
    y = y.toarray() if sparse.issparse(y) else y
    if hasattr(y, "__array__") and not hasattr(y, "ndim"):
        y = np.asarray(y)
    if getattr(y, "ndim", 1) == 2:
        rows = (column_or_1d(y, warn=True) if y.shape[1] == 1 else np.asarray(y)).tolist()
    else:
        rows = y.tolist() if hasattr(y, "tolist") else list(y)
    is_blank = [_is_missing(row) or (is_sequence(row) and _has_only_missing(row)) for row in rows]
    return [None if blank else row for row, blank in zip(rows, is_blank, strict=True)]


def _has_only_missing(row: Any) -> bool:
    return len(row) > 0 and all(map(_is_missing, row))


def _is_matrix(rows: list[Any], is_table: bool) -> bool:
    """By the rule that the command has. A table with columns must be one."""
    if isinstance(rows[0], set | frozenset):
        return False
    places = {tuple(map(cell_text, row)): Place("y") for row in rows}
    found = is_matrix(places, False, "give a set of them for each text")
    if is_table and not found:
        raise ValueError("y has a column for each of several targets; give one, or a 0/1 matrix")
    return found


def _are_plain(names: list[str]) -> bool:
    """Whether training reads each as it stands, and as a class of its own."""
    folded = {as_typed_alike(plain_value(normalise(name))) for name in names}
    return len(folded) == len(names) and all(
        name and name == " ".join(name.split()) and list_items(name, True) is None for name in names
    )


def _as_label(name: str, kind: type) -> Any:
    """Raises ValueError if the name spells no value of this type."""
    if kind is bool:
        return bool(["false", "true"].index(name.lower()))
    return kind(plain_value(name)) if kind in (int, float) else name


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Learns labels from raw texts, as `jaxlm train --config=classifier` does.

    Args:
        teacher: A sentence encoder to learn from: its name on the Hugging Face Hub, or a folder.
        epochs: Passes over the texts; 0 gives the n-grams alone. By default it follows the data.
        seed: Decides the held-out texts, the first weights and the dropout.
        settings: Any other config keys, such as `{"model.ngrams": False}`.
        verbose: Show the log.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`. An update has those
            of its start too.
        model_: What `jaxlm.load` gives for a classifier, with `explain` and `export`.
        result_: What `jaxlm.train` returned, with the accuracy to expect under `estimate`.
    """

    classes_: np.ndarray

    def __init__(
        self,
        teacher: str | None = None,
        *,
        epochs: int | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.teacher = teacher
        self.epochs = epochs
        self.seed = seed
        self.settings = settings
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model.

        Args:
            X: The texts: a list, an array or a column.
            y: A label for each text; or for several, a list or set for each, or a 0/1 matrix.
                A text whose label is blank, None or NaN trains only the language model.
            sample_weight: How much each text counts. 2 is as two copies of it, and 0 as none.

        Returns:
            This estimator.

        Raises:
            ValueError: The texts or labels are not of those forms.
            UsageError: A setting is at fault, or the rows are too few.
        """
        return self._fit(X, y, sample_weight, dict(self.settings or {}), ())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Update the model with more texts, or train one if there is none yet.

        Args:
            X: As for `fit`.
            y: As for `fit`. It may have new classes.
            classes: Any classes to list in `classes_` before they have texts.
            sample_weight: As for `fit`.

        Returns:
            This estimator. If the update fails, it stays as it was.

        Raises:
            ValueError: The texts or labels are not of the forms that `fit` takes.
            UsageError: A setting is at fault, or the first rows are too few.
        """
        settings = dict(self.settings or {})
        known = [] if classes is None else list(classes)
        if not hasattr(self, "model_"):
            return self._fit(X, y, sample_weight, settings, known)
        with tempfile.TemporaryDirectory(prefix="jaxlm-") as folder:
            self.save(folder)
            settings |= {"train.init_from": folder, "train.keep_classes": True}
            settings.pop("train.init_vectors", None)
            return self._fit(X, y, sample_weight, settings, [*self.classes_, *known])

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, settings: dict[str, Any], classes: Sequence[Any]
    ) -> Self:
        """A copy does the work, so that another thread never predicts with half a model."""
        fitted = copy.copy(self)
        texts = _texts(X)
        check_consistent_length(texts, y)
        has_start = bool(settings.get("train.init_from"))
        labels = fitted._read_labels(y, classes, has_start)
        columns: dict[str, Sequence[Any]] = {"text": texts, "label": labels}
        if sample_weight is not None:
            columns["weight"] = _weights(sample_weight, len(texts))
        keys: dict[str, Any] = {f"data.{name}_column": name for name in columns}
        rows = zip(*columns.values(), strict=True)
        keys["data.train"] = [dict(zip(columns, row, strict=True)) for row in rows]
        keys |= {"seed": int(self.seed), "data.multiple_labels": fitted._form != "one"}
        keys["data.label_delimiter"] = ""
        if self.teacher:
            keys["train.teacher"] = str(self.teacher)
        if self.epochs is not None:
            is_distilled = self.teacher and not has_start and self.epochs
            keys["student.epochs" if is_distilled else "train.epochs"] = int(self.epochs)
        config = get_config("classifier", keys | settings)
        with _one_at_a_time, contextlib.ExitStack() as stack:
            if not self.verbose:
                stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxlm-"))
            fitted.result_ = train(config, folder)
            fitted.model_ = load(folder)
        if has_start:
            fitted._add_kept_classes()
        self.__dict__.update(vars(fitted))
        return self

    def _name_classes(self, has_start: bool) -> None:
        """Their own names, unless training would read those otherwise, as `Spam` beside `spam`."""
        self._names = list(map(str, self.classes_))
        if _are_plain(self._names):
            return
        if has_start:
            raise ValueError(
                "in an update, classes are matched by name; give labels that differ in "
                "more than case or spacing, and that are neither blank nor lists"
            )
        self._names = list(map(str, range(len(self.classes_))))

    def _add_kept_classes(self) -> None:
        """An update also has its start's classes, which take the type of `y` if they can."""
        labels = self.model_._labels
        by_name = {}
        for name, label in zip(self._names, self.classes_.tolist(), strict=True):
            place = labels.find(name)
            by_name[name if place is None else labels.names[place]] = label
        kept = [name for name in labels.names if name not in by_name]
        kind = type(next(iter(by_name.values())))
        try:
            by_name |= {name: _as_label(name, kind) for name in kept}
        except ValueError:
            raise ValueError(
                f"the starting model has classes such as {kept[0]!r}, which are not of the type "
                f"{kind.__name__}; give y as that model names its classes"
            ) from None
        self._names = sorted(by_name, key=by_name.__getitem__)
        self.classes_ = np.array([by_name[name] for name in self._names])

    def _read_labels(self, y: Any, classes: Sequence[Any], has_start: bool) -> list[Any]:
        """Set the classes, and return each row's cell as training reads it.

        `classes` are any that are known already.
        """
        if y is None:
            raise ValueError("this estimator requires y to be passed, but the target y is None")
        rows = _rows(y)
        known = [row for row in rows if row is not None]
        if not any(map(_is_collection, known)):
            self._form = "one"
            kind = y.dtype if isinstance(y, np.ndarray) and y.dtype != object else None
            check_classification_targets(np.array(known, kind))
            found = np.array(known, kind)
            self.classes_ = unique_labels(found, classes) if len(classes) else np.unique(found)
        elif not all(map(_is_collection, known)):
            raise ValueError("y mixes single labels with lists; give each row the same form")
        elif _is_matrix(known, is_table=getattr(y, "ndim", 1) == 2):
            self._form = "matrix"
            self._matrix_type = np.array(known).dtype
            self.classes_ = np.arange(len(known[0]))
        else:
            self._form = "sets" if isinstance(known[0], set) else "lists"
            self.classes_ = np.unique([*itertools.chain(*self._chosen(known)), *classes])
        self._name_classes(has_start)
        names = dict(zip(self.classes_.tolist(), self._names, strict=True))
        if self._form == "one":
            return [None if row is None else names[row] for row in rows]
        # With a score for each class, a row that has none is not taken for an unlabelled one.
        marks = (
            {name: int(one in row) for one, name in names.items()} for row in self._chosen(known)
        )
        return [None if row is None else next(marks) for row in rows]

    def _chosen(self, rows: Iterable[Any]) -> list[set[Any]]:
        """Each row's classes, whatever the form of the labels."""
        if self._form == "matrix":
            return [set(np.flatnonzero(row).tolist()) for row in rows]
        if self._form == "one":
            return [{row} for row in rows]
        return [{label for label in row if not _is_missing(label)} for row in rows]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled texts whose labels are all right."""
        check_consistent_length(X, y, sample_weight)
        rows = _rows(y)
        labelled = [index for index, row in enumerate(rows) if row is not None]
        predicted = self.predict(X)[labelled]
        pairs = zip(self._chosen(predicted), self._chosen(rows[at] for at in labelled), strict=True)
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(np.average([found == wanted for found, wanted in pairs], weights=weights))

    def _by_class(self, table: np.ndarray) -> np.ndarray:
        """From the model's columns to those of `classes_`. A class with no texts has zeros."""
        places = dict(zip(self.model_.labels, itertools.count()))
        spare = np.zeros((len(table), 1), table.dtype)
        return np.hstack([table, spare])[:, [places.get(name, -1) for name in self._names]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(texts, classes). A blank text gets each class's share of the training labels."""
        check_is_fitted(self, "model_")
        table = self.model_._table(_texts(X))
        counts = np.array(self.model_._labels.counts)
        table[np.isnan(table[:, 0])] = counts / counts.sum()
        return self._by_class(table)

    def predict(self, X: Any) -> Any:
        """Each text's label or labels, in the form that `fit` was given."""
        check_is_fitted(self, "model_")
        if self._form == "one":
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        table = self.model_._table(_texts(X))
        marks = self._by_class(decide(table, self.model_._decision.thresholds))
        if self._form == "matrix":
            return marks.astype(self._matrix_type)
        form = set if self._form == "sets" else list
        return np.fromiter((form(self.classes_[row].tolist()) for row in marks), object)

    def save(self, folder: str | Path) -> None:
        """Write a run folder, which must be new or empty. Every command opens it."""
        check_is_fitted(self, "model_")
        origin = self.model_._origin
        origin.save(folder, origin.facts, self.result_)
