"""Every command and code sample in the README and the manual is run at a tiny size, and its output
is checked.
"""

import contextlib
import copy
import importlib
import io
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import jaxlm
from jaxlm.cli import main
from jaxlm.config.loading import flatten, shipped_configs
from jaxlm.runs import setup
from jaxlm.text.records.tfds import preparing
from jaxlm.text.tokenizers.subwords import SentencePiece
from tests.formats import test_arpa
from tests.helpers import PLAIN_CLASSIFIER, PLAIN_LM, ROOT, TINY, as_source, sentences, write_corpus
from tests.loading import loaded_once  # noqa: F401
from tests.manual.pages import check_output, download, samples
from tests.manual.reference import PAGE, reference
from tests.processes import Process, two_hosts
from tests.tasks import test_decoding
from tests.teachers import write_teacher

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SIZES = TINY | {"classifier": TINY["classifier"] | PLAIN_CLASSIFIER}
SIZES["cbow"] = SIZES["cbow"] | {"model.output_range": 0.1}  # So that one step moves the n-grams.
KEYS = {key for name in shipped_configs() for key in flatten(jaxlm.get_config(name))}
SIDES = ("data.source", "data.target")
# As many as the other tests have, to share compilations.
NOUNS = ("company", "king", "man", "woman", "paris", "queen")


def samples_of(page):
    return list(samples(page.read_text(encoding="utf-8")))


def write_files():
    """Those in `downloads` stand in for what a tutorial fetches, and those in `heard` for a
    recogniser's output.
    """
    lines = sentences(150, 0, NOUNS)
    write_corpus(Path("my_corpus"), nouns=NOUNS)
    table = ["text,label", *(f"{line},{line.split()[2]}" for line in lines)]
    unseen = sentences(60, 1, ("gnu", "yak", "elk", "owl", "bee"))
    later = ["text,label", *(f"{line},{line.split()[2]}" for line in unseen)]
    words = [
        f"{item},{place},{word},{len(word)},{item + len(word) ** 2},{200 + 7 * item % 5 * place}"
        for item, line in enumerate(lines[:5])
        for place, word in enumerate(line.split())
    ]
    ids = [f"utt-{number} {line}" for number, line in enumerate(lines)]
    nbest = [
        json.dumps({"id": f"utt-{n // 2}", "text": lines[n // 2 + n % 2], "score": n % 2})
        for n in range(8)
    ]
    files = {
        "data/train/text": ids,
        "dev/text": ids[:4],
        "dev.jsonl": nbest,
        "test.jsonl": nbest,
        "lists.jsonl": nbest,
    }
    files |= dict.fromkeys(("tickets.csv", "new.csv", "checked.csv"), table)
    files |= {"week.csv": later, "words.csv": ["item,position,word,a,b,c", *words]}
    files["pairs.csv"] = ["good,bad", "the king sees it,king the it sees"]
    measures = "sent_id,context_length,word,length,Subtlex_log10,RTfirstpass"
    files["downloads/all_measures.csv"] = [measures, *words]
    files |= dict.fromkeys(("corpus.txt", "transcripts.txt", "a.txt", "b.txt"), lines)
    files |= {
        "sentences.txt": [line.capitalize() for line in lines[:20]],
        "new.de": map(as_source, lines[:2]),
    }
    for split, name in {"train": "train", "valid": "val", "test": "test"}.items():
        targets = Path(f"my_corpus/pairs/{split}.txt").read_text(encoding="utf-8").splitlines()
        files |= {f"pairs/{name}.de": map(as_source, targets), f"pairs/{name}.en": targets}
    files |= {"tokens.txt": ["<blk>", "<unk>", "<sos/eos>", "▁", *"abcdefghijklmnopqrstuvwxyz"]}
    files |= {"wordsim353.tsv": ["king\tman\t5", "man\twoman\t8", "king\tparis\t1"]}
    files |= {"questions-words.txt": [": family", "man king woman paris"]}
    for split, rows in {"train": table[1:], "test": later[1:]}.items():
        files[f"downloads/{split}.csv"] = ["text,category", *rows]
    for split, name in {"train": "train", "val": "dev", "test": "test"}.items():
        targets = files[f"pairs/{split}.en"]
        files[f"downloads/fre_{name}.tsv"] = [f"{as_source(line)}\t{line}" for line in targets]
    files |= {"downloads/train.lc.norm.tok.en": lines, "downloads/val.lc.norm.tok.en": lines[:3]}
    files |= {
        f"heard/{split}.text": [f"{split}-{n} {lines[n]}" for n in range(3)]
        for split in ("dev", "test")
    }
    files["heard/vocab.json"] = [json.dumps(test_decoding.LABELS)]
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("\n".join(content) + "\n", encoding="utf-8")
    Path("words.arpa").write_text(test_arpa.TEXT, encoding="utf-8")
    Path("vocab.json").write_text(json.dumps(test_decoding.LABELS))
    for split in "dev", "test":
        np.savez(
            split,
            **{f"utt-{number}": test_decoding.heard(lines[number], 0, 0) for number in range(4)},
        )
        np.savez(
            f"heard/{split}",
            **{f"{split}-{n}": test_decoding.heard(lines[n], 0, 0) for n in range(3)},
        )
    Path("bpe.model").write_bytes(SentencePiece.train("lines", ["\n".join(lines) + "\n"], 40).model)
    with zipfile.ZipFile(ROOT / "tests/fixtures/fastai.zip") as archive:
        archive.extractall("wt103")


@pytest.fixture
def shrunk(monkeypatch, one_bucket, shared_folder):
    """Built-in tasks get tiny sizes and one step.

    A task that a page defines is trained as it stands.
    """
    begin = setup.Setup.__init__

    def shrink(self, config, folder=None):
        if callable(config.task):
            return begin(self, config, folder)
        config, sizes = copy.deepcopy(config), SIZES[config.task]
        if config.task == "sentence_lm" and config.data.vocabulary is not None:
            sizes = sizes | PLAIN_LM | {"model.layers": 1}
        config.update_from_flattened_dict(
            {key: value for key, value in sizes.items() if key not in SIDES}
        )
        if config.train.get("teacher"):
            write_teacher(Path("teacher"))
            config.train.teacher, config.student.size, config.student.augmented_texts = (
                "teacher",
                8,
                10,
            )
        if config.data.dir is None and config.data.train is None:
            config.data.dir = str(shared_folder / "readme/my_corpus")
        if config.task == "seq2seq":
            config.data.source_tokenizer = None  # The stand-in pairs are sentences.
            # So that presets share compilations.
            config.model.hidden_dropout, config.optim.weight_decay = 0.25, 0.1
        config.train.max_steps, config.data.max_vocab = 1, 50
        config.train.minutes = config.train.minutes and 0.01
        begin(self, config, folder)

    monkeypatch.setattr(setup.Setup, "__init__", shrink)


def run_jaxlm(words, given):
    """In this process, where the models are shrunk. Gives what it prints."""
    if any("coordinator" in word for word in words):  # One host on this machine stands for several.
        more = two_hosts() | {"parallel__processes": 1, "train__max_steps": 1} | TINY["awd"]
        return Process(
            *words, *(f"--config.{k.replace('__', '.')}={v}" for k, v in more.items())
        ).finish()[0]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdin,
        pytest.MonkeyPatch.context() as patch,
    ):
        stdin.write(given)
        stdin.seek(0)
        patch.setattr(sys, "stdin", stdin)
        patch.setattr(
            sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        )
        if "2>&1" in words:
            patch.setattr(sys, "stderr", out)
            patch.setattr(logging.root, "handlers", [logging.StreamHandler(out)])
        try:
            assert main([word for word in words if word != "2>&1"]) == 0, words
        except SystemExit as ended:  # As after --help.
            assert not ended.code
    return out.buffer.getvalue().decode()


def run_command(command, downloads):
    """Gives what it prints. The shell runs all but jaxlm's own part of a pipeline."""
    if name := download(command):
        shutil.copy(downloads / name, name)
        return ""
    assert "://" not in command, "only curl's downloads have stand-ins"
    command = re.sub(r"^.*\bpython train\.py\b", "jaxlm train", command).replace(
        "=configs/", f"={ROOT}/configs/"
    )
    printed = ""
    for part in command.replace("\\\n", "").split(" | "):
        if not part.startswith("jaxlm "):
            path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
            printed = subprocess.check_output(
                ["bash", "-c", part], input=printed, encoding="utf-8", env=path
            )
            continue
        part, _, redirected = shlex.join(shlex.split(part, comments=True)).partition(" '>' ")
        printed = run_jaxlm(shlex.split(part)[1:], printed)
        if redirected:
            Path(redirected).write_text(printed, encoding="utf-8")
            printed = ""
    return printed


def has_nnx():
    """It uses JAX's private names, so a new JAX can break it until Flax's next release."""
    try:
        importlib.import_module("flax.nnx")
    except ImportError:
        return False
    return True


def run_page(page, downloads):
    names = {}
    for sample in samples_of(page):
        if "import nnx" in sample.code and not has_nnx():
            continue
        if sample.config_file:
            Path(sample.config_file).write_text(sample.code, encoding="utf-8")
            continue
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if sample.language == "python":
                exec(sample.code, names)
            for command in sample.commands if sample.language == "sh" else ():
                print(run_command(command, downloads), end="")
        for command in re.findall(
            r"^  (jaxlm \w+ .+)", printed.getvalue().partition("Next:")[2], re.M
        ):
            # Their runs hold code of the user's own.
            if page.name in ("extending.md", "language-models.md"):
                run_jaxlm(shlex.split(command)[1:], "")
        if sample.output is not None:
            check_output(sample, printed.getvalue(), "same" in sample.options)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples_of(page)], ids=lambda page: page.name
)
def test_every_sample_runs_and_prints_what_is_shown(
    page, shared_folder, shrunk, tmp_path, monkeypatch
):
    """A tutorial starts in an empty folder, and any other page from what the README's samples
    leave.
    """
    # As in an activated environment.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    start = shared_folder / "readme"
    with FileLock(f"{start}.lock"):
        if not (start / "done").exists():
            start.mkdir(exist_ok=True)
            monkeypatch.chdir(start)
            write_files()
            run_page(PAGES[0], start / "downloads")
            (start / "done").touch()
    assert {
        json.loads(path.read_bytes())["task"] for path in start.glob("runs/*/config.json")
    } == set(TINY)
    if page != PAGES[0]:
        monkeypatch.chdir(
            tmp_path
            if page.name.startswith("tutorial")
            else shutil.copytree(start, tmp_path / "work")
        )
        if page.name == "tutorial-speech.md":
            shutil.copytree(start / "heard", tmp_path, dirs_exist_ok=True)
        if page.name == "flax.md":
            prepare_trec(tmp_path, monkeypatch)
        run_page(page, start / "downloads")


def prepare_trec(folder, monkeypatch):
    """TFDS's own builder reads a stand-in for each of its downloads."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    (file := folder / "questions").write_text("LOC:city Which city ?\nHUM:ind Who ?\n")
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(folder / "tfds"))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    manager = tfds.download.DownloadManager
    monkeypatch.setattr(manager, "download_and_extract", lambda _, urls: dict.fromkeys(urls, file))
    monkeypatch.setattr(manager, "_download_or_get_cache", lambda *_: pytest.fail("it downloads"))
    with preparing():
        tfds.builder("trec", file_format="array_record").download_and_prepare()


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run python -m tests.manual.reference"


def test_the_check_of_shown_output_notices_each_kind_of_change():
    shown = "Took 1,200 steps in 30 s: loss 4.00\n1\tcat\tspam\t0.50\n"
    (sample,) = samples(f"```sh\njaxlm\n```\n\n```text output varies=3\n{shown}```\n")
    for old, new in ("30 s", "900 s"), ("4.00", "4.30"), ("spam", "ham"):
        check_output(sample, shown.replace(old, new), same_job=True)
    check_output(sample, shown.replace("4.00", "9.00"), same_job=False)
    changes = (
        ("loss", "cost"),
        ("\t0.50", ""),
        ("0.50\n", "0.50\n\n"),
        ("1\t", "0\t"),
        ("cat", "dog"),
        ("4.00", "4.50"),
    )
    for old, new in changes:
        with pytest.raises(AssertionError, match="the page shows"):
            check_output(sample, shown.replace(old, new), same_job=old == "4.00")


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_every_key_and_link_exists(page):
    text = page.read_text(encoding="utf-8")
    named = set(
        re.findall(
            r"(?:`|config\.)((?:data|model|train|optim|parallel|lm|student|decode)\.\w+)(?=[`=])",
            text,
        )
    )
    files_and_members = (
        r"train\.(py|txt|csv|de|en|log)|model\.(safetensors|onnx|params|tokens|iter_scores)"
    )
    assert not {key for key in named - KEYS if not re.fullmatch(files_and_members, key)}
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            found = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.M)
            assert heading in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in found
            ]
