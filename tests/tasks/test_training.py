import json
import shutil

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.backends.jax.language_model import make_model
from jaxlm.runs.setup import Setup
from jaxlm.tasks import evaluate_once
from jaxlm.tasks.lm.task import LanguageSettings, StreamTask
from jaxlm.text.datasets.builtin import builtin_corpus
from tests.helpers import (
    LANGUAGE_MODELS,
    PLAIN_LM,
    SHARED,
    assert_close,
    curve,
    needs_shared,
    sentences,
    tiny,
    write_corpus,
)


@pytest.mark.parametrize("task", LANGUAGE_MODELS)
def test_a_run_learns_and_its_folder_stands_alone(task, tmp_path):
    result = jaxlm.train(tiny(task, data := write_corpus(tmp_path / "data")), tmp_path / "run")
    assert result == json.loads((tmp_path / "run/result.json").read_text())
    assert set(result) == {"params", "steps", "train_seconds", "valid", "test"}
    assert result["test"]["tokens"] == sum(len(line.split()) + 1 for line in sentences(30, 2))
    assert result["valid"]["perplexity"] < 9 < np.exp(curve(tmp_path / "run")[0])
    assert_close(jaxlm.load(tmp_path / "run").eval(), result["test"])
    shutil.rmtree(data)
    model = jaxlm.load((tmp_path / "run").rename(tmp_path / "moved"))
    assert_close(model.eval(sentences(30, 2)), result["test"])
    with pytest.raises(jaxlm.UsageError, match="does not exist"):
        model.eval()


def test_with_one_column_the_loss_does_not_depend_on_the_window(corpus, trained, monkeypatch):
    model = jaxlm.load(trained("awd"))
    wanted = model.eval()
    monkeypatch.setattr("jaxlm.tasks.lm.task.ONE_COLUMN_WINDOW", 1)
    for window in (1, 7):
        task = Setup(tiny("awd", corpus, train__bptt=window)).plan().stages[0].task
        batches = task.eval_batches("test")
        assert batches.shapes[0].tolist() == [1, window]
        assert_close(evaluate_once(task, model.params, batches)["loss"], wanted["loss"])
    assert model.eval(batch_size=7)["tokens"] == wanted["tokens"]


def test_lists_train_with_a_held_out_share_and_are_not_stored(tmp_path):
    result = jaxlm.train(
        tiny("sentence_lm", None, data__train=sentences(150, 0), train__epochs=1), tmp_path
    )
    assert result["test"] is None and 20 < result["valid"]["tokens"] < 100
    with pytest.raises(jaxlm.UsageError, match="given from Python"):
        jaxlm.load(tmp_path).eval()


def test_a_recognisers_characters_train_with_no_row_added(corpus, tmp_path, one_bucket):
    tokens = ["<blk>", "<sos/eos>", "<unk>", "▁", *"abcdefghiklnorstwx"]
    (tmp_path / "tokens.txt").write_text(
        "".join(f"{token} {i}\n" for i, token in enumerate(tokens)), encoding="utf-8"
    )
    settings = {
        "data__tokenizer": "characters",
        "data__vocabulary": tmp_path / "tokens.txt",
        "model__cell": "gru",
    }
    settings |= {"model__layers": 1, "train__sortagrad": -1, **PLAIN_LM}
    jaxlm.train(tiny("sentence_lm", corpus, train__epochs=1, **settings), tmp_path / "run")
    model = jaxlm.load(tmp_path / "run")
    assert list(model.tokens) == tokens and len(model.params["embedding"]) == len(tokens)
    assert (model.start_id, model.end_id, model.encode("a é")) == (1, 1, [4, 3, 2])
    assert model.decode(model.encode("a cat")) == "a cat"
    (tmp_path / "tokens.txt").write_text("\n".join(tokens[::-1]), encoding="utf-8")
    with pytest.raises(jaxlm.UsageError, match=r"tokens.txt is not what the earlier run"):
        jaxlm.train(tiny("sentence_lm", corpus, **settings), tmp_path / "run")


def test_sortagrad_runs_its_first_epochs_from_short_to_long(corpus):
    task = Setup(tiny("sentence_lm", corpus, train__sortagrad=1)).plan().stages[0].task
    first, second = (task.train_batches(epoch).shapes[:, 1].tolist() for epoch in (0, 1))
    assert first == sorted(second) != second


@pytest.mark.parametrize(("preset", "millions"), [("", 5.9), ("ptb", 24.2), ("ptb_qrnn", 24.0)])
def test_sizes_at_penn_treebanks_vocabulary(preset, millions):
    config = jaxlm.get_config(f"awd:{preset}", {"model.unigram_bias": False})
    shapes = jax.eval_shape(
        StreamTask(LanguageSettings.of(config), make_model(config.model, 10_001), {}).init,
        jax.random.key(0),
    )
    assert round(sum(leaf.size for leaf in jax.tree.leaves(shapes)) / 1e6, 1) == millions


@pytest.mark.parametrize("preset", ["reference", "ptb", "ptb_qrnn", "wikitext2", "wikitext103"])
def test_each_preset_learns_at_a_small_size(preset, corpus, tmp_path):
    settings = {"model.embedding_size": 16, "model.layers": 1, "train.random_lengths": False}
    settings |= {"data.train": corpus / "train.txt", "data.valid": corpus / "valid.txt"}
    settings |= {"train.batch_size": 4, "train.bptt": 10, "train.epochs": 3}
    if preset == "wikitext103":
        settings |= {"model.adaptive_cutoffs": "6,10,9999", "optim.learning_rate": 0.02}
    elif preset != "reference":  # At the papers' rate of 30, rounding decides so small a run.
        settings["optim.learning_rate"] = 5.0
    jaxlm.train(jaxlm.get_config(f"awd:{preset}", settings), tmp_path)
    losses = curve(tmp_path, "valid")
    assert min(losses[1:]) < losses[0]


def test_the_built_in_corpus_is_of_a_set_size_and_its_splits_share_nothing():
    splits = builtin_corpus()
    assert 90_000 < sum(len(line.split()) + 1 for line in splits["train"]) < 125_000
    assert len({line for lines in splits.values() for line in lines}) == sum(
        map(len, splits.values())
    )


@needs_shared
def test_the_penn_treebank_test_file_counts_82430_tokens(trained):
    for task, batch_size in (("awd", 1), ("awd", 97), ("sentence_lm", 512)):
        assert (
            jaxlm.load(trained(task)).eval(SHARED / "ptb/ptb.test.txt", batch_size=batch_size)[
                "tokens"
            ]
            == 82_430
        )
