"""Overrides mean what they do to ml_collections' own `config_flags`."""

import shlex
from pathlib import Path

import pytest
from absl import flags
from ml_collections import config_flags

import jaxlm
from jaxlm.cli import _parse
from jaxlm.cli.train import _read_config
from jaxlm.config.loading import flatten

CONFIG = """
import http
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder
import jaxlm

def get_config():
    config = jaxlm.get_config("awd").unlock()
    config.mine = ConfigDict({"shape": (1, 2), "sizes": [1, 2], "grid": [[0.5]],
        "status": http.HTTPStatus.OK})
    config.mine.anything, config.mine.inner = placeholder(object), ConfigDict({"size": 1})
    return config
"""
FORMS = """
--config.train.epochs=3
--config.train.epochs 3 --config.train.epochs=0x10
-config.train.epochs=3
--config.optim.learning_rate=1e-2 --config.optim.clip 1
--config.data.backwards --noconfig.model.tie_weights
--config.data.backwards=T --config.model.tie_weights=0
--config.data.text_column=a,b --config.data.dir=2020
--config.data.train=a.txt --config.data.tokenizer=characters
--config.mine.shape="(20, 60)"
--config.mine.shape "(20, 60)" --config.seed 4
--config.mine.shape=20,60
--config.mine.shape="[20, (1, 'a')]"
--config.mine.shape=20
--config.mine.shape="()"
--config.mine.shape=a --config.mine.shape="(2, 3)"
--config.mine.sizes[1]=7 --config.mine.sizes[-2] 8
--config.mine.grid[0][0]=2
--config.mine.status=created
--config.mine.anything="[1, {'a': None}]"
--config.mine.anything=true
--config.mine.anything=words
--config.mine.inner="{'size': 5}"
--flagfile=some.flags
--config.seed=1 --flagfile some.flags --config.train.epochs=9
""".strip().splitlines()


@pytest.fixture(autouse=True)
def _files():
    Path("mine.py").write_text(CONFIG)
    Path("some.flags").write_text(
        "# A comment\n--config.seed=7\n\n--flagfile=more.flags\n--config.train.epochs=2\n"
    )
    Path("more.flags").write_text("--config.mine.shape=(20, 60)\n")


def ours(*words):
    arguments = _parse(["train", *words])
    return flatten(_read_config(arguments.config, arguments.overrides))


@pytest.mark.filterwarnings("ignore:the load_module")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_sets_what_config_flags_does(form):
    words, theirs = ["train.py", "--config=mine.py", *shlex.split(form)], flags.FlagValues()
    config_flags.DEFINE_config_file("config", flag_values=theirs, sys_argv=words)
    theirs(words)
    assert repr(ours(*words[1:])) == repr(flatten(theirs.config)) != repr(ours("--config=mine.py"))


def test_a_flag_file_from_notepad_may_name_the_config():
    Path("all.flags").write_bytes("--config=awd\r\n--config.seed=7\r\n".encode("utf-8-sig"))
    assert ours("--flagfile=all.flags")["seed"] == 7


def test_a_list_of_sizes_may_be_a_tuple_and_a_file_may_be_called_by_a_number():
    found = ours(
        "--config=awd", "--config.model.adaptive_cutoffs=(20, 60)", "--config.data.train=2020"
    )
    assert (found["model.adaptive_cutoffs"], found["data.train"]) == ("20,60", "2020")
    assert jaxlm.get_config("seq2seq", {"model.encoder_units": (8, 4)}).model.encoder_units == "8,4"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--flagfile=missing", "a flag file cannot be read"),
        ("--config.mine.shape=(1, 2", "mine.shape must be a tuple"),
        ("--config.mine.shape[0]=1", "set the whole of mine.shape"),
        ("--config.mine.sizes[2]=1", "mine.sizes is [1, 2]"),
        ("--config.mine.sizes[0]=x", "must be a whole number"),
        ("--config.mine.inner={'sise': 1}", "did you mean mine.inner.size"),
        ("--config.train=3", "train must be a dictionary"),
    ],
)
def test_a_mistake_gets_one_line(flag, message, refused):
    assert message in refused("train", "--config=mine.py", flag)
