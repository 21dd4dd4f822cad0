"""The classifier's n-gram path, its calibration, and the least probability."""

import json

import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxlm
from jaxlm.inference.classifier import metrics
from jaxlm.inference.classifier.ngrams import Ngrams
from jaxlm.inference.classifier.svm import BIAS_FEATURE
from tests.helpers import assert_close, sentences


def stresses_by_definition(features, truth):
    """One plus the root of each n-gram's divergence from the usual classes, in its usual units."""
    counts = (features > 0).T @ truth.astype(float)
    usual = counts.sum(axis=0) / counts.sum()
    divergences = np.array([stats.entropy(row + 2 * usual, usual) for row in counts])
    stresses = 1 + np.sqrt(divergences * np.sum(features**2) / np.sum(features**2 * divergences))
    return stresses * np.linalg.norm(features) / np.linalg.norm(features * stresses)


@pytest.mark.parametrize("multiple", [True, False])
def test_the_ngram_path_is_scikit_learns_tf_idf_under_a_support_vector_machine(tmp_path, multiple):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import FeatureUnion

    def grams(text):
        return [
            f" {w} "[at : at + n]
            for w in text.split()
            for n in range(2, 6)
            for at in range(len(w) + 3 - n)
        ]

    train, new = sentences(60, 0), [*sentences(5, 1), "the cats seeing unicorns", "it"]
    truth = np.array([[verb in line for verb in ("sees", "likes", "café")] for line in train])
    if not multiple:
        truth = np.eye(3, dtype=bool)[truth.argmax(axis=1)]
    Ngrams.fit([line.split() for line in train], truth, np.ones(60)).save(tmp_path)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+", min_df=2)
    characters = TfidfVectorizer(analyzer=grams, sublinear_tf=True, min_df=2)
    scales = {"words": 0.8, "characters": 1.17}
    union = FeatureUnion([("words", words), ("characters", characters)], transformer_weights=scales)
    union.fit(train)
    known, unknown = (union.transform(texts).toarray() / 2**0.5 for texts in (train, new))
    if not multiple:
        stresses = stresses_by_definition(known, truth)
        known, unknown = known * stresses, unknown * stresses

    def scores(column):
        """The loss is LinearSVC's, but the bias is drawn towards the mean target."""
        signs, rows = 2 * column - 1, np.c_[known, np.full(60, BIAS_FEATURE)]

        def cost(weights):
            short = np.maximum(1 - signs * (rows @ weights + signs.mean()), 0)
            return weights @ weights / 2 + short @ short, weights - 2 * (signs * short) @ rows

        best = optimize.minimize(cost, np.zeros(rows.shape[1]), jac=True, method="L-BFGS-B").x
        return unknown @ best[:-1] + BIAS_FEATURE * best[-1] + signs.mean()

    wanted = list(map(scores, truth.T))
    assert_close(
        Ngrams.load(tmp_path).scores([line.split() for line in new]), np.transpose(wanted), 0.03
    )


@pytest.mark.parametrize("multiple", [False, True])
def test_calibration_finds_the_mixture_that_made_the_labels(multiple):
    random = np.random.default_rng(0)
    logits, scores = 3 * random.normal(size=(2, 8000, 4))
    mixed, noise = logits / 2.5 + 0.7 * scores - multiple, random.gumbel(size=logits.shape)
    truth = (
        random.random(mixed.shape) < special.expit(mixed)
        if multiple
        else np.eye(4)[(mixed + noise).argmax(1)] > 0
    )
    fitted = metrics.calibrate(logits, scores, truth, np.ones(8000), multiple)
    assert_close(tuple(fitted), (2.5, 0.7, -multiple), 0.04)
    assert metrics.calibration_error(fitted.probabilities(logits, scores, multiple), truth) < 0.02


def test_calibration_error_and_coverage_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.38, 0.62], [0.0, 1.0]])
    truth = np.eye(2, dtype=bool)[[0, 1, 1, 1]]
    assert_close(metrics.calibration_error(probabilities, truth), (2 * 0.4 + 0.38) / 4)
    found = {round(least, 2): rest for least, *rest in metrics.coverage(probabilities, truth)}
    assert_close([found[0], found[0.7], found[0.95]], [[1, 0.75], [0.75, 2 / 3], [0.25, 1]])


def test_a_label_below_the_least_probability_is_left_blank(trained, cli, refused, tmp_path):
    run, lines = trained("classifier"), ["the cat sees it", "the fox"]
    sure, unsure = jaxlm.load(run).classify(lines)
    least = f"--min-probability={(sure.probability + unsure.probability) / 2}"
    assert sure.probability > unsure.probability
    wanted = [f"Sees\t{sure.probability:.6f}", f"\t{unsure.probability:.6f}"]
    assert cli("classify", run, least, stdin="\n".join(lines))[1].splitlines() == wanted
    assert json.loads(cli("classify", run, least, "--json", stdin=lines[1])[1])["labels"] == []
    (tmp_path / "new.csv").write_text("\n".join(["text", *lines]))
    assert [
        row.split(",")[1] for row in cli("classify", run, "new.csv", least)[1].splitlines()[1:]
    ] == ["Sees", ""]
    assert "must be from 0 to 1" in refused("classify", run, "--min-probability=80", stdin=lines[0])
