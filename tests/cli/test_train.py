import re
import subprocess
import sys

import pytest

from jaxlm.kernels import policy
from tests.helpers import PLAIN_LM, ROOT, tiny_flags


def test_training_names_its_devices_folder_and_next_step_and_the_same_command_resumes(corpus, cli):
    code, out, log = cli("train", *tiny_flags("awd", corpus))
    assert code == 0 and log.startswith("Devices: ") and "150 lines" in log and "parameters" in log
    run = re.search(r"jaxlm eval (runs/awd-corpus\S+)", out)[1]
    assert re.search(r"Validation: loss \S+, perplexity \d", out) and cli("eval", run)[0] == 0
    code, again, log = cli(
        "train",
        *tiny_flags("awd", corpus),
        "--config.train.log_every",
        "9",
        "--noconfig.data.backwards",
    )
    assert (code, again) == (0, out) and "has finished" in log


def test_with_no_data_it_trains_on_the_built_in_corpus_and_says_so(cli):
    code, _, log = cli(
        "train",
        *tiny_flags("awd", None, train__max_steps=1, train__valid_batch_size=10, **PLAIN_LM),
    )
    assert code == 0 and "built-in corpus" in log and "--config.data.dir" in log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config.data.train=missing.txt", "missing.txt does not exist"),
        ("--config.data.dir=missing", "does not exist"),
        ("--config.data.dir=.", "no training file"),
        ("--config.data.train=empty.txt", "empty.txt is empty"),
        ("--config.data.train=short.txt", "fewer than one batch of 32 × 20"),
        ("--config.data.valid=short.txt", "set data.train"),
        ("--config.train.epocs=2", "did you mean train.epochs"),
        ("--config.epochs=2", "did you mean train.epochs"),
        ("--epochs=2", "--config.KEY=VALUE"),
        ("--config.train.epochs=two", "whole number"),
        ("--config.train.epochs", "needs a value"),
        ("--config.train.bptt=None", "train.bptt"),
        (
            "--config.model.input_dropout=1.5 --config.data.train=missing.txt",
            "model.input_dropout is 1.5",
        ),
        ("--config.optim.learning_rate=nan", "over 0"),
        ("--config.optim.name=sgd --config.optim.learning_rate=30", "optim.weight_decay"),
        ("--config.model.bidirectional", "its own targets"),
        ("--config.model.adaptive_cutoffs=9,3", "rising"),
        ("--config.optim.name=adamm --config.data.train=missing.txt", "did you mean adam"),
        ("--config.optim.name=schedule_free_adamw", "optim.average"),
        ("--config.optim.options=colour=3", "optim.options"),
        ("--config.optim.function=adam", "config file"),
        ("--config.optim.schedule=exponential_decay", "decay_rate"),
        ("--config.data.tokenizer=character", "did you mean characters"),
        ("--config.parallel.processes=2", "together"),
        ("--config.train.init_from=nowhere", "not a run folder"),
        ("--config=awd:ptd", "did you mean ptb"),
        ("--config=missing.py", "no config"),
        ("--config=broken.py", "broken.py, line 4"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(flags, message, refused, tmp_path):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "short.txt").write_text("a few words\n" * 30)
    (tmp_path / "broken.py").write_text(
        "import jaxlm\ndef get_config():\n c = jaxlm.get_config('awd')\n c.train.epocs = 1"
    )
    assert message in refused("train", "--config=awd", *flags.split())
    assert not (tmp_path / "runs").exists()


def test_help_needs_no_jax():
    script = (
        "import runpy, sys; sys.modules['jax'] = None; "
        "runpy.run_path('train.py', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0 and "--workdir" in done.stdout


def test_the_rate_finder_plots_and_suggests_a_workable_rate(corpus, cli, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "jaxlm.ops.arrays.use_kernel", lambda *_: asked.append(policy.current().off)
    )
    code, out, _ = cli("lr-find", *tiny_flags("awd", corpus, parallel__kernel=False))
    assert set(asked) == {"parallel.kernel is false"}
    assert code == 0 and 1e-3 < float(out) < 0.3
    assert (tmp_path / "lr-find.png").read_bytes().startswith(b"\x89PNG") and not (
        tmp_path / "runs"
    ).exists()
