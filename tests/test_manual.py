"""Every command and code sample in the README and the manual is run, at a tiny size, in an empty folder."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import jaxlm
from jaxlm.cli import main
from jaxlm.config.loading import copy_config, flatten, shipped_configs
from jaxlm.runs import setup
from jaxlm.text.tokenizers.subwords import SentencePiece
from tests.formats import test_arpa
from tests.helpers import PLAIN_CLASSIFIER, PLAIN_LM, ROOT, TINY, as_source, sentences, write_corpus
from tests.processes import Process, two_hosts
from tests.tasks import test_decoding
from tests.teachers import write_teacher

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SIZES = TINY | {"classifier": TINY["classifier"] | PLAIN_CLASSIFIER}
SIDES = ("data.source", "data.target")
NOUNS = ("company", "king", "man", "woman", "paris", "queen")  # As many as the other tests have, to share compilations.


def samples(page):
    """Each is Python source, or the words of a command. Lines that install or benchmark are for people and CI."""
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            yield code
            continue
        split = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
        for words in filter(None, split):
            if words[0] == "jaxlm":
                yield words[1 : words.index(">") if ">" in words else None]
            elif "train.py" in words:
                yield [
                    "train",
                    *(word.replace("configs/", f"{ROOT}/configs/") for word in words[words.index("train.py") + 1 :]),
                ]
            else:
                assert "pip" in " ".join(words) or "benchmarks" in words, f"{page.name}: {words} is never run"


def write_files():
    lines = sentences(150, 0, NOUNS)
    write_corpus(Path("my_corpus"), nouns=NOUNS)
    table = ["text,label", *(f"{line},{line.split()[2]}" for line in lines)]
    ids = [f"utt-{number} {line}" for number, line in enumerate(lines)]
    nbest = [json.dumps({"id": f"utt-{n // 2}", "text": lines[n // 2 + n % 2], "score": n % 2}) for n in range(8)]
    files = {"data/train/text": ids, "dev/text": ids[:4], "dev.jsonl": nbest, "test.jsonl": nbest, "lists.jsonl": nbest}
    files |= dict.fromkeys(("tickets.csv", "new.csv", "checked.csv"), table)
    files |= dict.fromkeys(("corpus.txt", "transcripts.txt", "a.txt", "b.txt"), lines)
    files |= {"sentences.txt": [line.capitalize() for line in lines[:20]], "new.de": map(as_source, lines[:2])}
    for split, name in {"train": "train", "valid": "val", "test": "test"}.items():
        targets = Path(f"my_corpus/pairs/{split}.txt").read_text(encoding="utf-8").splitlines()
        files |= {f"pairs/{name}.de": map(as_source, targets), f"pairs/{name}.en": targets}
    files |= {"tokens.txt": ["<blk>", "<unk>", "<sos/eos>", "▁", *"abcdefghijklmnopqrstuvwxyz"]}
    files |= {"wordsim353.tsv": ["king\tman\t5", "man\twoman\t8", "king\tparis\t1"]}
    files |= {"questions-words.txt": [": family", "man king woman paris"]}
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("\n".join(content) + "\n", encoding="utf-8")
    Path("words.arpa").write_text(test_arpa.TEXT, encoding="utf-8")
    Path("vocab.json").write_text(json.dumps(test_decoding.LABELS))
    for split in "dev", "test":
        np.savez(split, **{f"utt-{number}": test_decoding.heard(lines[number], 0, 0) for number in range(4)})
    Path("bpe.model").write_bytes(SentencePiece.train("lines", ["\n".join(lines) + "\n"], 40).model)
    with zipfile.ZipFile(ROOT / "tests/fixtures/fastai.zip") as archive:
        archive.extractall("wt103")


@pytest.fixture
def shrunk(monkeypatch, one_bucket):
    begin = setup.Setup.__init__

    def shrink(self, config, folder=None):
        config = copy_config(config)
        sizes = SIZES.get(config.task, {})
        if config.task == "sentence_lm" and config.data.vocabulary is not None:
            sizes = sizes | PLAIN_LM | {"model.layers": 1}
        config.update_from_flattened_dict({key: value for key, value in sizes.items() if key not in SIDES})
        if config.train.get("teacher"):
            write_teacher(Path("teacher"))
            config.train.teacher, config.student.size, config.student.augmented_texts = "teacher", 8, 10
        config.train.max_steps, config.data.max_vocab = 1, 50
        config.train.minutes = config.train.minutes and 0.01
        begin(self, config, folder)

    monkeypatch.setattr(setup.Setup, "__init__", shrink)


def run_sample(sample, names):
    if isinstance(sample, str) and "def get_config" in sample:
        Path("capitals.py" if "Capitals" in sample else "bigram.py").write_text(sample, encoding="utf-8")
    elif isinstance(sample, str):
        exec(sample, names)
    elif any("coordinator" in word for word in sample):  # One host on this machine stands for several.
        more = two_hosts() | {"parallel__processes": 1, "train__max_steps": 1} | TINY["awd"]
        Process(*sample, *(f"--config.{key.replace('__', '.')}={value}" for key, value in more.items())).finish()
    else:
        try:
            assert main(sample) == 0, sample
        except SystemExit as ended:  # As after --help.
            assert not ended.code


@pytest.mark.parametrize("page", [page for page in PAGES if any(samples(page))], ids=lambda page: page.name)
def test_every_sample_runs(page, shared_folder, shrunk, tmp_path, monkeypatch):
    """Each page starts from what the README's samples leave."""
    start = shared_folder / "readme"
    with FileLock(f"{start}.lock"):
        if not (start / "done").exists():
            start.mkdir(exist_ok=True)
            monkeypatch.chdir(start)
            write_files()
            for sample in samples(PAGES[0]):
                run_sample(sample, {})
            (start / "done").touch()
    monkeypatch.chdir(shutil.copytree(start, tmp_path / "work"))
    names = {}
    for sample in samples(page) if page != PAGES[0] else ():
        run_sample(sample, names)
    assert {json.loads(path.read_bytes())["task"] for path in start.glob("runs/*/config.json")} == set(TINY)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_key_and_link_exists(page):
    text, keys = (
        page.read_text(encoding="utf-8"),
        {k for name in shipped_configs() for k in flatten(jaxlm.get_config(name))},
    )
    named = set(re.findall(r"(?:`|config\.)((?:data|model|train|optim|parallel|lm|student|decode)\.\w+)(?=[`=])", text))
    files_and_members = r"train\.(py|txt|de|en|log)|model\.(safetensors|onnx|params|tokens|iter_scores)"
    assert not {key for key in named - keys if not re.fullmatch(files_and_members, key)}
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            found = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in found]
