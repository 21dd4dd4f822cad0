"""What must work on every Python. CI runs this on the oldest and on the newest."""

import json
import subprocess
import sys

import pytest

from jaxlm.cli import make_parser
from tests.helpers import ROOT, tiny_flags


def test_every_command_starts(cli, capsys):
    for command in make_parser().get_default("commands"):
        with pytest.raises(SystemExit) as ended:
            cli(command, "--help")
        assert ended.value.code == 0
        assert capsys.readouterr().out.startswith(f"usage: jaxlm {command} ")


def test_the_script_trains_without_a_warning_and_the_run_scores(corpus, cli):
    command = [sys.executable, ROOT / "train.py", *tiny_flags("awd", corpus), "--workdir=run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower()
    _, out, _ = cli("score", "run", "--json", stdin="the cat sees it\nit sees cat the\n")
    good, bad = map(json.loads, out.splitlines())
    assert good["perplexity"] < bad["perplexity"]
