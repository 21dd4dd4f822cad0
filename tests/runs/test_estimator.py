"""The classifier in scikit-learn."""

import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import jaxlm
from tests.helpers import PLAIN_CLASSIFIER, TINY, sentences

SETTINGS = TINY["classifier"] | PLAIN_CLASSIFIER | {"lm.epochs": 0, "model.rare_dropout": 0.0}
SETTINGS |= {"train.round_sizes": True}
TEXTS = [*dict.fromkeys(sentences(200, 0))]
VERBS = np.array([text.split()[2] for text in TEXTS])
pytestmark = pytest.mark.usefixtures("one_bucket")


def estimator():
    return jaxlm.TextClassifier(seed=3, settings=SETTINGS)


def test_it_is_the_command_and_needs_no_folder(tmp_path, cli, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    fitted = estimator().fit(pd.Series(TEXTS, index=range(7, 7 + len(TEXTS))), VERBS)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fitted))))
    assert not list(scratch.iterdir())
    assert not list(tmp_path.glob("runs"))
    copy.save("saved")
    pd.DataFrame({"text": TEXTS, "label": VERBS}).to_csv("rows.csv", index=False)
    flags = [f"--config.{key}={value}" for key, value in (SETTINGS | {"seed": 3}).items()]
    cli("train", "--config=classifier", *flags, "--config.data.train=rows.csv", "--workdir=run")
    copy.model_.export("export", "portable")
    exported = jaxlm.load("export").classify(TEXTS)
    assert [one.label for one in exported] == copy.predict(TEXTS).tolist()
    for folder in "run", "saved":
        found = jaxlm.load(folder).classify(TEXTS)
        wanted = [[one.probabilities[name] for name in fitted.classes_] for one in found]
        np.testing.assert_array_equal(copy.predict_proba(TEXTS), wanted)
    assert cli("report", "saved")[0] == 0
    assert fitted.predict_proba(["", None]).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("names", [["hears", "likes", "sees"], [10, 9, 2]], ids=str)
def test_an_update_keeps_the_old_classes_and_is_the_command(names, cli):
    labels = np.array(names)[np.unique(VERBS, return_inverse=True)[1]]
    estimator().fit(TEXTS, labels).save("old")
    week = [text for text in dict.fromkeys(sentences(90, 1)) if " sees " in text]
    settings = SETTINGS | {"train.init_from": "old"}
    updated = jaxlm.TextClassifier(seed=3, settings=settings).fit(week, names[2:] * len(week))
    assert updated.classes_.tolist() == sorted(names)
    assert updated.score(TEXTS, labels) > 0.95

    pd.DataFrame({"text": week, "label": names[2]}).to_csv("week.csv", index=False)
    flags = [f"--config.{key}={value}" for key, value in (settings | {"seed": 3}).items()]
    cli("train", "--config=classifier", *flags, "--config.data.train=week.csv", "--workdir=run")
    found = jaxlm.load("run").classify(TEXTS)
    wanted = [[one.probabilities[str(name)] for name in updated.classes_] for one in found]
    np.testing.assert_array_equal(updated.predict_proba(TEXTS), wanted)


def test_a_second_fit_of_like_size_compiles_nothing(tmp_path):
    """It has other words, counts, lengths and class weights."""
    settings = SETTINGS | {"lm.epochs": 1, "model.rare_dropout": 0.5}
    settings |= {"train.class_weights": "balanced", "train.max_steps": 1}
    jaxlm.TextClassifier(settings=settings).fit(TEXTS, VERBS)
    events = []

    def listen(event, **_):
        events.append(event.rpartition("/")[2])

    jax.monitoring.register_event_listener(listen)
    others = [f"{text} word{number % 7}" for number, text in enumerate(TEXTS[9:])]
    fitted = jaxlm.TextClassifier(seed=1, settings=settings).fit(others, VERBS[9:])
    jax.monitoring.unregister_event_listener(listen)
    assert events.count("cache_hits") == events.count("compile_requests_use_cache") > 0
    (written,) = fitted.model_.export(tmp_path / "words.vec", "word2vec")
    assert "word6" in written.read_text("utf-8") and "unused" not in written.read_text("utf-8")


@pytest.mark.parametrize(
    "classes", [[5, -1, 2], [1.0, 2.0, 3.0], ["Spam", "spam", "1"], ["a,b", "a", "b"]], ids=str
)
def test_labels_come_back_as_they_went_in(classes, capsys):
    labels = np.array(classes)[np.unique(VERBS, return_inverse=True)[1]]
    found = estimator().fit(np.array(TEXTS)[:, None], labels).predict(TEXTS)
    assert found.dtype == labels.dtype and (found == labels).mean() > 0.95
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["matrix", list, set])
def test_several_labels_come_back_in_their_form(form):
    marks = np.array([[word in text for word in ("sees", "big", "never")] for text in TEXTS], int)
    labels = marks if form == "matrix" else [form(np.flatnonzero(row).tolist()) for row in marks]
    fitted = estimator().fit(TEXTS, labels)
    found = fitted.predict(TEXTS)
    assert type(found[0]) is type(labels[0])
    assert np.mean([np.all(a == b) for a, b in zip(found, labels, strict=True)]) > 0.9
    assert fitted.predict_proba(TEXTS).shape == (len(TEXTS), 3 if form == "matrix" else 2)
    right = [np.all(a == b) for a, b in zip(found, labels, strict=True)]
    assert fitted.score(TEXTS, labels) == np.mean(right)


def test_lists_of_labels_can_be_cross_validated():
    labels = [[word for word in ("sees", "big") if word in text] for text in TEXTS]
    folds = KFold(2, shuffle=True, random_state=0)
    found = cross_val_predict(estimator(), TEXTS, labels, cv=folds)
    right = np.array([set(a) == set(b) for a, b in zip(found, labels, strict=True)])
    first = next(folds.split(TEXTS))
    (score,) = cross_val_score(estimator(), TEXTS, labels, cv=[first], error_score="raise")
    assert score == right[first[1]].mean() > 0.7


@pytest.mark.parametrize(
    ("classes", "missing", "form"),
    [(["no", "yes"], " ", list), ([False, True], None, list), ([False, True], pd.NA, "boolean")],
)
def test_a_missing_label_is_no_class_and_booleans_stay_booleans(classes, missing, form):
    labels = [missing if n % 9 == 0 else classes[v == "sees"] for n, v in enumerate(VERBS.tolist())]
    labels = labels if form is list else pd.Series(labels, dtype=form)
    fitted = estimator().fit(TEXTS, labels)
    assert fitted.classes_.dtype == np.array(classes).dtype and fitted.classes_.tolist() == classes
    assert fitted.score(TEXTS, labels) > 0.95


@pytest.mark.parametrize("rows", [[[0, 2], [1, 1]], [[0.2, 0.8], [1.0, 0.0]], [[0, 2], [1, 3]]])
def test_several_targets_are_refused(rows):
    for labels in rows, np.array(rows), pd.DataFrame(rows).astype(str).add("x"):
        with pytest.raises(ValueError, match="several targets"):
            estimator().fit(TEXTS[:2], labels)


def test_scikit_learns_own_checks_that_need_no_numeric_table():
    for name in (
        "estimator_cloneable",
        "estimator_repr",
        "no_attributes_set_in_init",
        "do_not_raise_errors_in_init_or_set_params",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "mixin_order",
        "valid_tag_types",
        "estimators_unfitted",
    ):
        getattr(estimator_checks, f"check_{name}")("TextClassifier", jaxlm.TextClassifier())
    with pytest.raises(NotFittedError):
        clone(estimator()).predict(TEXTS)
    for texts, labels in ("one text", VERBS), (np.ones((3, 2)), [0, 1, 0]), (TEXTS, VERBS[1:]):
        with pytest.raises(ValueError, match=r"expected|inconsistent"):
            estimator().fit(texts, labels)


class OfNumbers(jaxlm.TextClassifier):
    """scikit-learn's checks make tables of numbers, so this spells each row as words."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags

    def _fit(self, X, *others):
        return super()._fit(spelt(X), *others)

    def predict_proba(self, X):
        return super().predict_proba(spelt(X))

    def predict(self, X):
        return super().predict(spelt(X))


def spelt(table):
    table = np.asarray(table)
    if table.ndim == 1:
        return table
    halves = np.floor(2 * table.astype(float)).astype(int)
    return [" ".join(f"c{at}x{value + 50}" for at, value in enumerate(row)) for row in halves]


@pytest.mark.parametrize(
    "name",
    [
        "sample_weight_equivalence_on_dense_data",
        "sample_weights_shape",
        "sample_weights_not_overwritten",
        "sample_weights_list",
        "sample_weights_not_an_array",
        "classifiers_classes",
        "classifiers_multilabel_output_format_predict",
        "methods_subset_invariance",
        "fit_idempotent",
        "estimators_pickle",
        "dont_overwrite_parameters",
    ],
)
def test_scikit_learns_own_checks_on_numbers_that_are_spelt_as_words(name):
    getattr(estimator_checks, f"check_{name}")("TextClassifier", OfNumbers(epochs=0))


@pytest.mark.parametrize("epochs", [0, None])
def test_partial_fit_adds_a_class_and_a_failed_one_changes_nothing(epochs):
    settings = {key: value for key, value in SETTINGS.items() if epochs != 0}
    texts, is_new = np.array(TEXTS), VERBS == "sees"
    fitted = jaxlm.TextClassifier(epochs=epochs, seed=3, settings=settings)
    fitted.partial_fit(texts[~is_new], VERBS[~is_new], classes=["bites", "hears", "likes"])
    assert not fitted.predict_proba(TEXTS)[:, 0].any()
    fitted.partial_fit(texts[is_new], VERBS[is_new])
    assert fitted.classes_.tolist() == ["bites", "hears", "likes", "sees"]
    assert fitted.score(TEXTS, VERBS) > 0.9
    with pytest.raises(ValueError, match="weight"):
        fitted.partial_fit(TEXTS[:2], ["x", "y"], sample_weight=[1, -1])
    assert len(fitted.classes_) == 4 and fitted.score(TEXTS, VERBS) > 0.9


def test_a_prediction_does_not_wait_for_a_fit(monkeypatch):
    fitted = jaxlm.TextClassifier(epochs=0).fit(TEXTS, VERBS)
    answers = []

    def train(*arguments):
        answers.extend(pool.submit(fitted.predict, TEXTS).result(60))
        return jaxlm.train(*arguments)

    monkeypatch.setattr("jaxlm.runs.estimator.train", train)
    with ThreadPoolExecutor(1) as pool:
        fitted.fit(TEXTS, np.char.upper(VERBS))
    assert answers == VERBS.tolist()


def test_it_works_in_a_pipeline_a_search_and_a_calibration():
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), estimator())
    halves = [(np.arange(0, len(TEXTS), 2), np.arange(1, len(TEXTS), 2))]
    search = GridSearchCV(pipeline, {"textclassifier__epochs": [1]}, cv=halves, error_score="raise")
    assert search.fit(TEXTS, VERBS).best_score_ > 0.9
    calibrated = CalibratedClassifierCV(FrozenEstimator(search.best_estimator_), cv=2)
    assert calibrated.fit(TEXTS, VERBS).score(TEXTS, VERBS) > 0.9


def test_cleanlab_finds_a_wrong_label_from_folds_in_two_processes():
    issues = pytest.importorskip("cleanlab.filter").find_label_issues
    labels = np.unique(VERBS, return_inverse=True)[1]
    labels[7] = (labels[7] + 1) % 3
    found = cross_val_predict(estimator(), TEXTS, labels, cv=2, method="predict_proba", n_jobs=2)
    assert issues(labels, found, return_indices_ranked_by="self_confidence", n_jobs=1)[0] == 7
