"""One class serves runs and exports, and its verbs answer alike through either backend."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlm
from jaxlm.backends import choosing
from jaxlm.inference.lm import evaluation
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.models.cells import CELLS
from jaxlm.tasks.lm.system import StreamSystem
from tests.backends import at_random, on_jax
from tests.helpers import ROOT, as_source, assert_close, sentences, tiny

LINES = ["", "cat", " ".join(sentences(6, 5)), "the Zebra sees it", *sentences(4, 3)]
SOURCES = list(map(as_source, LINES))
LETTERS = ["<blank>", " ", *"acehst"]


def language_model_verbs(model):
    words = LINES[3].split()
    nbest = [{"id": "a", "text": text, "score": 0} for text in LINES[1:]]
    logits = np.random.default_rng(0).normal(0, 3, (12, len(LETTERS)))
    log_probs, state = model.step(model.initial_state(2), [model.start_id, 3])
    return {
        "score": [line.log_probs for line in model.score(LINES)],
        "context": [line.log_probs for line in model.score(LINES, context=True)],
        "surprisal": model.surprisal(pd.DataFrame({"item": 1, "word": words}), "item")[
            ["surprisal", "entropy"]
        ].to_numpy(float),
        "rescore": [tuple(one) for one in model.rescore(nbest).ranked["a"]],
        "decode": tuple(model.decode_ctc(logits, LETTERS, beam=4).ranked["0"][0]),
        "eval": [model.eval(LINES, batch_size=columns) for columns in (None, 3)],
        "pairs": model.eval(pairs=[{"good": LINES[3], "bad": LINES[4]}])["accuracy"],
        "generate": model.generate("the", samples=3, lines=2, max_tokens=8, top_k=5),
        "step": [log_probs, *model.step(model.reorder(state, [1, 0, 0]), [3, 4, 5])],
    }


def classifier_verbs(model):
    rows = [{"text": text, "label": model.labels[n % 3]} for n, text in enumerate(LINES[1:])]
    return {
        "classify": [found.probabilities for found in model.classify(LINES)],
        "explain": model.explain(LINES[3]).words,
        "eval": model.eval(rows, text_column="text", label_column="label"),
    }


def translator_verbs(model):
    return {
        "search": [
            list(map(vars, ranked)) for ranked in model.search(SOURCES[:2] + SOURCES[3:], nbest=2)
        ],
        "score": [pair.log_probs for pair in model.score(SOURCES, LINES[::-1])],
        "eval": model.eval(SOURCES[3:], LINES[3:]),
    }


@pytest.mark.parametrize(
    ("task", "verbs", "keys"),
    [
        *(("awd", language_model_verbs, {"model__cell": cell}) for cell in CELLS),
        *(("classifier", classifier_verbs, {"model__cell": cell}) for cell in CELLS),
        *(
            ("seq2seq", translator_verbs, {"model__attention": kind})
            for kind in ("none", "additive", "dot")
        ),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_every_verb_answers_alike_through_both_backends(task, verbs, keys, trained):
    plain, other = (at_random(trained(task), **keys) for _ in range(2))
    on_jax(other)
    assert type(plain._backend).__name__.startswith("Onnx")
    assert type(other._backend).__name__.startswith("Jax")
    assert_close(verbs(plain), verbs(other), 1e-4)


@pytest.mark.parametrize("task", ["awd", "classifier", "seq2seq"])
def test_a_run_and_its_export_have_one_class(task, trained, exported):
    export = jaxlm.load(exported(task))
    assert type(jaxlm.load(trained(task))) is type(export)
    assert not hasattr(export, "params") and not hasattr(export, "module")
    with pytest.raises(jaxlm.UsageError, match="is an export, which cannot save"):
        export.save("saved")


@pytest.mark.parametrize("task", ["awd", "sentence_lm"])
def test_eval_gives_the_trainers_figures_from_a_run_and_its_export(
    task, trained, exported, corpus, monkeypatch
):
    monkeypatch.setattr(evaluation, "GROUP_TOKENS", 50)
    result = json.loads((trained(task) / "result.json").read_bytes())
    for model in map(jaxlm.load, [trained(task), exported(task)]):
        for split, columns in ("test", None), ("valid", model.config.train.valid_batch_size):
            found = model.eval(corpus / f"{split}.txt", batch_size=columns)
            assert_close(found, result[split], 1e-4)


def test_a_run_takes_jax_on_an_accelerator(trained, monkeypatch):
    monkeypatch.setattr(choosing, "has_accelerator", lambda: True)
    assert type(jaxlm.load(trained("awd"))._backend).__name__ == "JaxPredictor"


def test_replacing_one_array_of_params_changes_the_verbs(trained):
    model = jaxlm.load(trained("awd"))
    before = model.score("the cat").log_prob
    model.params["embedding"] = model.params["embedding"].at[model.encode("cat")[0]].set(0)
    assert abs(model.score("the cat").log_prob - before) > 1e-3
    with pytest.raises(jaxlm.UsageError, match=r"params\['embedding'\] has the shape"):
        model.params = model.params | {"embedding": np.zeros(3)}
        model.save("saved")


def test_the_first_step_may_be_traced_and_the_next_not(trained):
    model = jaxlm.load(trained("awd"))
    traced = jax.jit(lambda ids: model.step(model.initial_state(1), ids))(np.array([3]))
    assert_close(traced, model.step(model.initial_state(1), [3]), 1e-4)
    assert_close(model.step(traced[1], [4]), model.step(traced[1], [4], model.params), 1e-4)


WITHOUT_JAX = """
import json, multiprocessing, sys
sys.modules.update(jax=None, jaxlib=None)
import jaxlm

def answer(place):
    folder, verb, text = json.loads(sys.argv[1])[place]
    return repr(getattr(models.get(folder) or jaxlm.load(folder), verb)(text))

models = {}
jobs = json.loads(sys.argv[1])
wanted = list(map(answer, range(len(jobs))))
for models in ({}, {folder: jaxlm.load(folder) for folder, *_ in jobs}):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(answer, range(len(jobs))).get(60) == wanted
"""


def test_runs_answer_without_jax_and_in_a_forked_process(trained):
    shutil.unpack_archive(
        ROOT / "tests/fixtures/format-1/awd.zip"
    )  # Only Orbax's files hold these.
    jobs = [
        (str(trained("awd")), "score", "the cat"),
        (str(trained("sentence_lm")), "generate", "the cat"),
        (str(trained("classifier")), "classify", "the cat"),
        (str(trained("seq2seq")), "translate", as_source("the cat")),
        (str(trained("cbow")), "similar", "cat"),
        (str(Path("run").absolute()), "score", "the cat"),
    ]
    command = [sys.executable, "-c", WITHOUT_JAX, json.dumps(jobs)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr


class Subclassed(StreamSystem):
    pass


def test_a_subclass_of_a_built_in_system_loads_as_that_kind_of_model(corpus):
    config = tiny("awd", corpus, train__max_steps=1)
    with config.ignore_type():
        config.task = Subclassed
    result = jaxlm.train(config, "run")
    model = jaxlm.load("run", trust_code=True)
    assert type(model) is LanguageModel
    assert_close(model.eval()["loss"], result["test"]["loss"], 1e-4)
