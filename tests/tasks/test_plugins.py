"""A model and an optimizer from a config file outside the package."""

import json
import shutil

import pytest

import jaxlm
from tests.helpers import assert_close, curve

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
    config = jaxlm.get_config("sentence_lm", {"model.alpha": 0.0, "model.beta": 0.0, "train.batch_size": 16})
    with config.unlocked():
        config.model.rank = 4
    config.model.module = Bigram
    config.optim.function = lambda rate: optax.chain(optax.scale_by_rms(), optax.scale(-rate))
    config.optim.schedule_function = lambda step, total: 0.05 if step < total / 2 else 0.01
    return config
"""


def test_they_train_resume_and_load_but_only_when_trusted(corpus, tmp_path, cli, refused):
    (tmp_path / "mine.py").write_text(CONFIG)
    command = ["train", "--config=mine.py", f"--config.data.dir={corpus}", "--config.model.rank=5", "--workdir=run"]
    assert cli(*command, "--config.train.epochs=2")[0] == cli(*command, "--config.train.epochs=4")[0] == 0
    assert curve(tmp_path / "run", "valid")[-1] < 1.3
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().split("\n")[0])["learning_rate"] == 0.05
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
    (run / "config.json").write_text(json.dumps(json.loads((run / "config.json").read_text()) | {"task": task}))
    with pytest.raises(jaxlm.UsageError, match=r"trust|unknown"):
        jaxlm.load(run)
