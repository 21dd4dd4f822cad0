"""The neural cache and dynamic evaluation."""

import jax
import numpy as np
import pytest

from jaxlm import UsageError
from jaxlm.config.settings import DataSettings
from jaxlm.runs.evaluating import dynamic
from jaxlm.runs.evaluating import language_model as evaluation
from jaxlm.runs.evaluating.segments import read_fixed
from jaxlm.text.records.sources import Source
from tests.helpers import assert_close, sentences

FOXES = sentences(100, 5, nouns=("fox",))


@pytest.mark.parametrize("method", ["cache", "dynamic"])
def test_no_score_depends_on_a_later_token_or_sees_its_own(model, method):
    def corpus(lines):
        return model._processor.corpus(Source(lines, DataSettings.of(model.config)))

    evaluator = (
        dynamic.DynamicEvaluator(model._jax_backend, corpus(sentences(150, 0)))
        if method == "dynamic"
        else None
    )

    def scores(lines):
        if method == "cache":
            parts = evaluation.with_cache(
                read_fixed(model._jax_backend, corpus(lines)),
                evaluation.CacheSettings(0.3, 1.0, 50),
            )
        else:
            parts = (
                part.log_probs
                for part in evaluator.read(corpus(lines), dynamic.DynamicSettings(0.003, 0.01))
            )
        return np.concatenate(list(parts))

    head, tail = FOXES[:85], "sees the big dog now"
    at = sum(len(line.split()) + 1 for line in head) + 1
    runs = [scores([*head, f"the {word} {tail}"]) for word in model.tokens[3:]]
    runs += [scores([*head, "the zebra sees it", *FOXES]), scores([*head, "the"])]
    for run in runs:
        assert_close(run[:at], runs[0][:at], 1e-6)
    # A method that peeked would favour whichever word came, so the alternatives would add up to
    # more than one.
    assert 0.98 < sum(np.exp(run[at]) for run in runs) <= 1 + 1e-5


def test_they_help_on_repetitive_text_and_vanish_at_zero(model):
    before, plain = jax.device_get(model.params), model.eval(FOXES)
    off = model.eval(
        FOXES, cache={"weight": 0, "theta": 1, "window": 9}, dynamic={"rate": 0, "decay": 0}
    )
    assert_close({key: off[key] for key in plain}, plain)
    assert (
        model.eval(FOXES, cache={"weight": 0.3, "theta": 1, "window": 100})["loss"]
        < plain["loss"] - 0.05
    )
    assert model.eval(FOXES, dynamic={"rate": 0.003, "decay": 0.001})["loss"] < plain["loss"] - 0.05
    with pytest.raises(UsageError, match="diverged at a rate of 1e\\+38"):
        model.eval(FOXES, dynamic={"rate": 1e38, "decay": 0})
    assert_close(model.params, before, 0)


def test_settings_are_tuned_on_validation_and_not_on_the_text(model, corpus):
    tuned = model.eval(corpus / "valid.txt", cache=True, dynamic=True)
    assert tuned["loss"] < model.eval(corpus / "valid.txt")["loss"]
    other = model.eval(FOXES, cache=True, dynamic=True)
    assert (other["cache"], other["dynamic"]) == (tuned["cache"], tuned["dynamic"])
