import subprocess
import sys

import pytest

import jaxlm
from jaxlm.cli import make_parser
from jaxlm.config.keys import meanings
from jaxlm.config.loading import flatten, import_file, shipped_configs


@pytest.mark.parametrize("name", shipped_configs())
def test_a_configs_help_has_every_key_with_its_meaning_and_the_presets(name, cli, capsys):
    with pytest.raises(SystemExit):
        cli("train", f"--config={name}", "--help")
    shown, path = " ".join(capsys.readouterr().out.split()), shipped_configs()[name]
    for key in flatten(jaxlm.get_config(name)):
        assert f" {key} = " in shown and meanings(path)[key][:25] in shown
    assert shown.endswith(", ".join(import_file(path).PRESETS))


def test_each_commands_help_has_an_example_that_parses():
    for name, parser in make_parser().get_default("commands").items():
        assert parser.epilog.startswith(f"Example: jaxlm {name} ")
        _, unknown = parser.parse_known_args(parser.epilog.split()[3:])
        assert not [
            word for word in unknown if word.startswith("--") and not word.startswith("--config.")
        ]


def test_help_imports_nothing_heavy():
    script = (
        "import sys; sys.modules.update(jax=None, numpy=None); "
        "from jaxlm.cli import main; main(sys.argv[1:])"
    )
    for words in (["--help"], ["train", "--config=awd", "--help"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "") and "usage: jaxlm" in done.stdout
