"""What a program that calls jaxlm can rely on."""

import ast
import importlib.metadata
import itertools
import pickle
import re
import shutil
import subprocess
import sys
import tomllib

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.runs.setup import Setup
from jaxlm.store import orbax_files
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.tasks import System
from tests.helpers import ROOT, TASKS, as_source, records

UNTOUCHED = """
import logging, pathlib, signal, sys, warnings
import jax, jaxlm, jaxlm.runs.training
from tests.helpers import tiny

def process():
    loggers = [(list(log.handlers), list(log.filters), log.level)
        for log in map(logging.getLogger, ("absl", "jaxlm"))]
    return dict(jax.config.values), warnings.showwarning, loggers, signal.getsignal(signal.SIGINT)

jax.devices()
before = process()
jaxlm.load(sys.argv[1]).score("the cat")
assert process() == before
jaxlm.train(tiny("awd", pathlib.Path(sys.argv[2])), sys.argv[3])
assert process() == before
"""


def test_loading_and_training_leave_the_process_as_it_was(trained, corpus, tmp_path):
    command = [sys.executable, "-c", UNTOUCHED, trained("awd"), corpus, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("task", TASKS)
def test_assigning_params_changes_the_verbs(task, trained):
    model, line = jaxlm.load(trained(task)), "the cat sees it"
    answer = {
        # The n-grams are sure of it.
        "classifier": lambda: np.log(min(model.classify(line).probabilities.values())),
        "cbow": lambda: model.similar("cat")[0].similarity,
        "seq2seq": lambda: model.score(as_source(line), line).log_prob,
    }.get(task, lambda: model.score([line] * 40)[0].log_prob)
    before, original = answer(), model.params
    model.params = jax.tree.map(np.abs, original)
    changed = answer()
    assert abs(changed - before) > 1e-3
    if hasattr(model, "step"):
        assert changed == pytest.approx(stepped(model, line), abs=1e-4)
    model.params = original
    assert answer() == pytest.approx(before, abs=1e-5)


def stepped(model, line):
    state, total, ids = (
        model.initial_state(1),
        0.0,
        [model.start_id, *model.encode(line), model.end_id],
    )
    for token, target in itertools.pairwise(ids):
        log_probs, state = model.step(state, [token])
        total += float(log_probs[0, target])
    return total


def test_a_config_is_resolved_once_and_frozen_and_its_system_is_built_once(
    corpus, trained, monkeypatch
):
    config = jaxlm.get_config(
        "awd", {"data.dir": corpus, "train.init_from": trained("awd"), "train.bptt": 10}
    )
    built, start = [], System.__init__
    monkeypatch.setattr(System, "__init__", lambda self, config: built.append(start(self, config)))
    setup = Setup(config)
    setup.plan()
    assert (len(built), setup.config.model.hidden_size, config.model.hidden_size) == (1, 12, 768)
    with pytest.raises(AttributeError, match="cannot change"):
        setup.config.train.epochs = 3


def test_an_error_has_its_file_and_row_as_fields(tmp_path):
    (file := tmp_path / "a 7.jsonl").write_text('{"text": "a"}\n\n{"text": \n')
    with pytest.raises(jaxlm.UsageError) as caught:
        records(file)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.file, error.row) == (str(file), 3) and str(error).startswith(
            f"{file}, line 3: not JSON"
        )


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    features = extras.keys() - {"test", "lint", "peers"}
    wanted = project["dependencies"] + [line for name in features for line in extras[name]]
    declared = {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in wanted}
    nodes = [
        node
        for file in (ROOT / "jaxlm").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
    ]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    makers = importlib.metadata.packages_distributions()
    # Each Python has only one of these: the first is in the standard library from 3.14 on.
    makers |= {"compression": ["backports.zstd"], "backports": ["backports.zstd"]}
    standard = sys.stdlib_module_names
    for name in {name.partition(".")[0] for name in names} - {"jaxlm", *standard}:
        assert declared & {maker.lower().replace("_", "-") for maker in makers.get(name, [name])}, (
            name
        )


def test_the_best_weights_load_without_orbax_and_are_checked(trained, tmp_path, monkeypatch):
    run = shutil.copytree(trained("awd"), tmp_path / "run")
    best = run / "checkpoints" / Checkpoints(run).best()[1].checkpoint
    wanted = orbax_files.read(best / "weights")
    with monkeypatch.context() as patch:
        patch.delattr(orbax_files, "read")
        jax.tree.map(np.testing.assert_array_equal, jaxlm.load(run).params, wanted)
    (best / "weights.safetensors").write_bytes(b"")
    jax.tree.map(np.testing.assert_array_equal, jaxlm.load(run).params, wanted)
