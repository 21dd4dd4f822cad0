"""The public surface only grows. To record an addition, run `python -m tests.test_surface`."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlm
from jaxlm.cli import make_parser
from jaxlm.config.describing import meanings
from jaxlm.config.loading import flatten, import_file, shipped_configs

PINNED = Path(__file__).with_name("fixtures") / "surface.txt"
RETURNED = {
    "inference.model": "TrainedLanguageModel",
    "inference.scoring": "LineScore WordScore",
    "inference.rescoring": "Rescored",
    "classifier.model": "TrainedClassifier Prediction",
    "cbow.vectors": "WordVectors Neighbour",
    "seq2seq.model": "TrainedTranslator",
    "seq2seq.scoring": "PairScore",
    "seq2seq.search": "Translation",
}


def commands():
    return make_parser().get_default("commands")


def members(name, value):
    """Each argument has a line, with its place unless it is keyword-only."""
    yield name
    if inspect.isclass(value):
        for verbs in (base for base in value.__bases__ if base.__module__.endswith(".verbs")):
            yield from members(name, verbs)
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        assigned = re.findall(r"\bself\.([a-z]\w*)(?=[\w., ]* = )", inspect.getsource(value))
        yield from (f"{name}.{field}" for field in fields + assigned if not field.startswith("_"))
        for key, member in vars(value).items():
            if not key.startswith("_") and key not in (*fields, "name", "parent", "scope", "setup"):
                yield from members(f"{name}.{key}", member) if inspect.isfunction(member) else [f"{name}.{key}"]
    elif callable(value):
        for place, (key, given) in enumerate(inspect.signature(value).parameters.items()):
            if key != "self":
                yield f"{name}({key}{f' at {place}' * (given.kind != given.KEYWORD_ONLY)})"


def surface():
    found = set()
    for name in ["jaxlm", *(m.name for m in pkgutil.walk_packages(jaxlm.__path__, "jaxlm.") if "__" not in m.name)]:
        module = importlib.import_module(name)
        found.update(*(members(f"{name}.{key}", getattr(module, key)) for key in getattr(module, "__all__", ())))
    for name, kinds in RETURNED.items():
        found.update(*(members(k, getattr(importlib.import_module(f"jaxlm.tasks.{name}"), k)) for k in kinds.split()))
    for name, parser in commands().items():
        found |= {
            f"jaxlm {name} {flag}" for action in parser._actions for flag in action.option_strings or [action.metavar]
        }
    for name, path in shipped_configs().items():
        found |= {f"config {name} {key}" for key in flatten(jaxlm.get_config(name))}
        found |= {f"config {name}:{preset}" for preset in import_file(path).PRESETS}
    return found


def test_the_surface_is_as_pinned():
    found, pinned = surface(), set(PINNED.read_text().splitlines())
    assert not pinned - found, "programs that use these would break"
    assert not found - pinned, "record these additions, if they are meant to be public"


@pytest.mark.parametrize("name", shipped_configs())
def test_a_configs_help_has_every_key_with_its_meaning_and_the_presets(name, cli, capsys):
    with pytest.raises(SystemExit):
        cli("train", f"--config={name}", "--help")
    shown, path = " ".join(capsys.readouterr().out.split()), shipped_configs()[name]
    for key in flatten(jaxlm.get_config(name)):
        assert f" {key} = " in shown and meanings(path)[key][:25] in shown
    assert shown.endswith(", ".join(import_file(path).PRESETS))


def test_each_commands_help_has_an_example_that_parses():
    for name, parser in commands().items():
        assert parser.epilog.startswith(f"Example: jaxlm {name} ")
        _, unknown = parser.parse_known_args(parser.epilog.split()[3:])
        assert not [word for word in unknown if word.startswith("--") and not word.startswith("--config.")]


def test_help_imports_nothing_heavy():
    script = "import sys; sys.modules.update(jax=None, numpy=None); from jaxlm.cli import main; main(sys.argv[1:])"
    for words in (["--help"], ["train", "--config=awd", "--help"]):
        done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "") and "usage: jaxlm" in done.stdout


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface() | set(PINNED.read_text().splitlines()))))
