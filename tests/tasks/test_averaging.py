"""Averaging several language models."""

import json

import numpy as np
import pytest

import jaxlm
from tests.helpers import assert_close, sentences

LINES = sentences(30, 5)


@pytest.fixture
def runs(trained):
    return trained("awd"), trained("sentence_lm")


def log_probs(model, **options):
    return np.concatenate([line.log_probs for line in model.score(LINES, **options)])


@pytest.mark.parametrize("context", [False, True])
def test_each_token_has_the_mean_of_the_probabilities(context, runs, exported):
    first, second = map(jaxlm.load, runs)
    one, other = (np.exp(log_probs(model, context=context)) for model in (first, second))
    others = [second, jaxlm.load(exported("sentence_lm"))]
    found = log_probs(first, context=context, with_=others)
    assert_close(found, np.log((one + 2 * other) / 3), 1e-4)


def test_eval_reads_with_each_model_in_its_own_way(runs, cli, tmp_path):
    stream, by_line = map(jaxlm.load, runs)
    both = np.exp(log_probs(stream, context=True)) + np.exp(log_probs(by_line))
    (tmp_path / "text").write_text("\n".join(LINES), "utf-8")
    found = json.loads(cli("eval", runs[0], "text", f"--with={runs[1]}")[1])
    assert_close(found["loss"], -np.log(both / 2).mean(), 1e-4)
    cache = {"weight": 0.1, "theta": 0.5, "window": 20}
    twice = stream.eval(LINES, cache=cache, with_=stream)
    assert_close(twice["loss"], stream.eval(LINES, cache=cache)["loss"])


def test_a_model_that_does_not_fit_is_refused(runs, trained, exported, refused):
    other_tokens = trained("awd", data__max_vocab=9)
    assert f"{other_tokens} has other tokens" in refused("eval", runs[0], f"--with={other_tokens}")
    assert "language model" in refused("score", runs[0], f"--with={trained('cbow')}")
    assert "is an export" in refused("eval", runs[0], "--cache", f"--with={exported('awd')}")
    assert "--with does not apply" in refused("eval", trained("cbow"), f"--with={runs[0]}")
