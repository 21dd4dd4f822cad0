"""A model, an optimizer, a cell and a tokenizer, each from a config file outside the package."""

import json
import shutil

import numpy as np
import pytest

import jaxlm
from jaxlm.backends.onnx.session import runtime
from tests.helpers import PLAIN_LM, assert_close, curve, tiny_flags

CONFIG = """
from pathlib import Path

import flax.linen as nn
import optax

import jaxlm
from jaxlm.models import Encoded, LanguageModel

Path("was_run").touch()


class Bigram(LanguageModel):
    rank: int

    @nn.compact
    def __call__(self, ids, lengths, state, noise=None):
        return Encoded(nn.Dense(self.vocab_size)(nn.Embed(self.vocab_size, self.rank)(ids)), state)


def get_config(preset=""):
    config = jaxlm.get_config("sentence_lm", {"model.alpha": 0.0, "model.beta": 0.0,
        "train.batch_size": 16})
    with config.unlocked():
        config.model.rank = 4
    config.model.module = Bigram
    config.optim.function = lambda rate: optax.chain(optax.scale_by_rms(), optax.scale(-rate))
    config.optim.schedule_function = lambda step, total: 0.05 if step < total / 2 else 0.01
    return config
"""


def test_they_train_resume_and_load_but_only_when_trusted(corpus, tmp_path, cli, refused):
    (tmp_path / "mine.py").write_text(CONFIG)
    command = [
        "train",
        "--config=mine.py",
        f"--config.data.dir={corpus}",
        "--config.model.rank=5",
        "--workdir=run",
    ]
    assert (
        cli(*command, "--config.train.epochs=2")[0]
        == cli(*command, "--config.train.epochs=4")[0]
        == 0
    )
    assert curve(tmp_path / "run", "valid")[-1] < 1.3
    assert (
        json.loads((tmp_path / "run/metrics.jsonl").read_text().split("\n")[0])["learning_rate"]
        == 0.05
    )
    (tmp_path / "mine.py").unlink()
    (tmp_path / "was_run").unlink()

    assert "--trust-code" in refused("eval", "run")
    assert cli("report", "run")[0] == 0 and not (tmp_path / "was_run").exists()
    model = jaxlm.load("run", trust_code=True)
    assert model.params["Embed_0"]["embedding"].shape[1] == 5 and (tmp_path / "was_run").exists()
    assert_close(model.eval(), json.loads((tmp_path / "run/result.json").read_text())["test"])
    assert model.score("the cat sees it").log_prob > model.score("it sees cat the").log_prob
    assert model.generate("the cat", temperature=0)[0].split()[2] in ("sees", "likes", "hears")


@pytest.mark.parametrize("task", ["code:os:abort", "os:abort", "os.abort"])
def test_a_folder_cannot_name_code_as_its_task(task, trained, tmp_path):
    run = shutil.copytree(trained("awd"), tmp_path / "run")
    (run / "config.json").write_text(
        json.dumps(json.loads((run / "config.json").read_text()) | {"task": task})
    )
    with pytest.raises(jaxlm.UsageError, match=r"trust|unknown"):
        jaxlm.load(run)


CELL = """
import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxlm
from jaxlm.models import Cell

class Elman(Cell):
    @nn.compact
    def __call__(self, x, lengths, state, noise):
        weight = self.param("weight", nn.initializers.orthogonal(0.5), (self.units, self.units))

        def step(h, now):
            h = jnp.where((now[1] < lengths)[:, None], jnp.tanh(now[0] + h @ weight), h)
            return h, h

        last, outputs = jax.lax.scan(step, state[0], (nn.Dense(self.units)(x), jnp.arange(len(x))))
        return outputs, (last,)

def get_config(preset=""):
    return jaxlm.get_config("awd", {"model.cell": Elman})
"""
TOKENIZER = """
import jaxlm
from jaxlm.text.tokenizers import Tokenizer

class Stems(Tokenizer):
    def __init__(self, length):
        self.length = length

    @classmethod
    def make(cls, data, train):
        return cls(1 + min(len(word) for piece in train.pieces() for word in piece.split()))

    @classmethod
    def load(cls, folder):
        return cls(int((folder / "stems.txt").read_text()))

    def save(self, folder):
        (folder / "stems.txt").write_text(str(self.length))

    def split(self, text, continued=False):
        return [word[: self.length] for word in text.split()]

def get_config(preset=""):
    return jaxlm.get_config("awd", {"data.tokenizer": Stems})
"""


@pytest.mark.parametrize(
    ("code", "tokens"),
    [(CELL, "the cat sees it"), (TOKENIZER, "th ca se it")],
    ids=["cell", "tokenizer"],
)
def test_a_cell_or_tokenizer_in_one_file_trains_resumes_loads_and_scores(
    code, tokens, corpus, tmp_path, cli, refused
):
    (tmp_path / "mine.py").write_text(code)
    command = [
        "train",
        "--config=mine.py",
        *tiny_flags("awd", corpus, optim__schedule="constant", **PLAIN_LM)[1:],
    ]
    assert (
        cli(*command, "--workdir=whole")[0]
        == cli(*command, "--workdir=run", "--config.train.epochs=1")[0]
        == 0
    )
    assert "Resuming" in cli(*command, "--workdir=run")[2]
    assert curve(tmp_path / "run", "valid") == curve(tmp_path / "whole", "valid")
    (tmp_path / "mine.py").unlink()
    assert "--trust-code" in refused("score", "run")
    assert "of its own" in refused("train", *tiny_flags("awd", corpus, train__init_from="run"))
    fluent, jumbled = jaxlm.load("run", trust_code=True).score(
        ["the cat sees it", "it sees cat the"]
    )
    assert fluent.tokens[:-1] == tokens.split() and fluent.log_prob > jumbled.log_prob
    for kind in ("onnx", "safetensors") if code is CELL else ():
        assert f"Elman cannot be written as {kind}" in refused(
            "export", "run", f"out.{kind}", "--trust-code"
        )
        assert not list(tmp_path.glob("out.*"))


def test_an_optimizer_that_fails_without_a_message_is_refused_in_one_line(
    corpus, tmp_path, refused
):
    silent = "def silent(rate):\n    raise TypeError\n" + CONFIG.replace(
        "function = lambda rate", "function = silent  #"
    )
    (tmp_path / "mine.py").write_text(silent)
    assert "check optim.function" in refused(
        "train", "--config=mine.py", f"--config.data.dir={corpus}"
    )


def test_a_cell_of_ones_own_that_writes_an_onnx_step_is_exported(corpus, tmp_path, cli):
    step = """
    def onnx_step(self, graph, weights, x, state):
        from_x = graph.linear(x, weights["Dense_0"]["kernel"].T, weights["Dense_0"]["bias"])
        h = graph("Tanh", graph("Add", from_x, graph("MatMul", state[0], weights["weight"])))
        return h, [h]

def get_config"""
    (tmp_path / "mine.py").write_text(CELL.replace("\ndef get_config", step))
    flags = tiny_flags("awd", corpus, train__max_steps=2)[1:]
    assert cli("train", "--config=mine.py", *flags, "--workdir=run")[0] == 0
    model = jaxlm.load("run", trust_code=True)
    model.export("step.onnx")
    session = runtime().InferenceSession("step.onnx")
    state = model.initial_state(2)
    given = {x.name: np.zeros((2, x.shape[1]), np.float32) for x in session.get_inputs()[1:]}
    for tokens in np.array([[1, 2], [3, 4]]):
        wanted, state = model.step(state, tokens)
        found, *carried = session.run(None, {"tokens": tokens, **given})
        given = dict(zip(given, carried, strict=True))
        np.testing.assert_allclose(found, wanted, atol=1e-5)
