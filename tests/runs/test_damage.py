"""Whichever file of a run folder is damaged, a command answers as before or names the file."""

import contextlib
import random
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.files import files_in
from jaxlm.runs.loading import load
from tests.helpers import TASKS, as_source, tiny_flags
from tests.tasks.test_teacher import keys  # noqa: F401

LINE = "the cat sees it"
RUN_COMMANDS = {"classifier": ["classify"], "seq2seq": ["translate"], "cbow": ["similar"]}


def cut(content, chance):
    return content[: chance.randrange(len(content))]


def partly_zeroed(content, chance):
    size = max(len(content) // chance.choice([2, 10]), 1)
    start = chance.randrange(len(content) - size + 1)
    return content[:start] + bytes(size) + content[start + size :]


@pytest.mark.parametrize("task", [*TASKS, "student"])
def test_each_file_in_turn(task, trained, corpus, cli, caplog, monkeypatch, pytestconfig, keys):  # noqa: F811
    """Unless `--thorough` is given, the slow commands and the checkpoints' files are sampled."""
    thorough, chance = pytestconfig.getoption("thorough"), random.Random(0)
    task, settings = ("classifier", keys) if task == "student" else (task, {})
    whole = trained(task, **settings)
    given = {"seq2seq": as_source(LINE), "cbow": "cat"}.get(task, LINE)
    quick = [[verb, "run"] for verb in RUN_COMMANDS.get(task, ["score", "generate"])] + [
        ["export", "run", "out.txt", "--format=word2vec"]
    ]
    slow = [["eval", "run"], ["report", "run"], ["export", "run", "out", "--format=portable"]][
        : 2 if task == "cbow" else 3
    ]
    slow.append(["train", *tiny_flags(task, corpus, **settings), "--workdir=run"])

    def restore():
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree(whole, "run")

    def answer(command):
        caplog.clear()
        with contextlib.suppress(FileNotFoundError):
            Path("report.html").unlink()
        code, out, log = cli(*command, stdin=given)
        written = {
            "report": "report.html",
            "export": "out.txt" if "out.txt" in command else "out/manifest.json",
        }
        text = Path(written[command[0]]).read_text() if not code and command[0] in written else ""
        text = re.sub(r'(id="|#)\w{11}\b', "", text)  # Matplotlib's random names.
        return (code, re.sub(r"in \d+ s", "", out), text), log + caplog.text + text

    restore()
    traced = load("run")

    def load_quickly(run, **options):
        """Loading is real, but equal weights are served by a model whose functions have been
        traced.
        """
        loaded = load(run, **options)
        return (
            traced
            if jax.tree.all(jax.tree.map(np.array_equal, loaded.params, traced.params))
            else loaded
        )

    if not thorough:
        monkeypatch.setattr(jaxlm, "load", load_quickly)
    wanted = {tuple(command): answer(command)[0] for command in quick + slow}
    assert {code for code, _, _ in wanted.values()} == {0}
    names = [name for name, path in files_in(whole).items() if path.stat().st_size]
    inner = [] if thorough else [name for name in names if name.count("/") > 2]
    passed_over = chance.sample(inner, max(len(inner) - 4, 0))  # Orbax's files share one check.
    for name in sorted({*names} - {*passed_over}):
        is_inner = name in inner
        for damage in chance.sample([cut, partly_zeroed], 1 if is_inner else 2):
            restore()
            Path("run", name).write_bytes(damage((whole / name).read_bytes(), chance))
            is_sampled = thorough or chance.random() < (0.02 if is_inner else 0.08)
            for command in quick[: 1 if is_inner else None] + (
                slow if is_sampled else slow[1:2] * (name in ("metrics.jsonl", "result.json"))
            ):
                found, said = answer(command)
                assert found == wanted[tuple(command)] or f"run/{name}" in said, (
                    name,
                    damage,
                    command,
                    said[:500],
                )
                assert found[0] in (0, 2) and (
                    found == wanted[tuple(command)] or found[0] or command[0] in ("report", "train")
                )
