"""Finding captions among other sentences, beside KenLM.

python -m benchmarks.filtering DATA FOLDER

Multi30k's English validation captions are hidden among 20 times as many sentences from the novels
and WikiText-2. All text is normalised as speech, so that no capital or mark gives its source away.
One model learns the training captions, and a general one as many other sentences of that mix.
"""

import argparse
import random
import re
from functools import partial
from pathlib import Path

import numpy as np

import jaxlm
from benchmarks.harness import describe_machine, timed
from benchmarks.kenlm_model import kneser_ney
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken

MODELS = ("captions", "general")
HAY = 20  # Other sentences for each caption.


def sentences(file: Path) -> list[str]:
    """The distinct ones that have a caption's length, and no unknown word."""
    parts = (part for line in read_lines(file) for part in re.split(r"(?<=[.!?]) ", line))
    spoken = dict.fromkeys(as_spoken(part) for part in parts if "<unk>" not in part)
    return [sentence for sentence in spoken if 6 <= len(sentence.split()) <= 25]


def write(file: Path, lines: list[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def prepare(data: Path, folder: Path) -> set[str]:
    """Write the texts, train and export both models, and return the hidden captions."""
    chance = random.Random(0)
    captions = list(map(as_spoken, read_lines(data / "multi30k/train.en.gz")))
    hidden = list(map(as_spoken, read_lines(data / "multi30k/val.en")))
    encyclopedia = sentences(data / "wikitext-2/wiki.train.tokens.gz")
    novels = sentences(data / "novels/novels.txt.xz")
    others = encyclopedia + chance.sample(
        novels, HAY * len(hidden) + len(captions) - len(encyclopedia)
    )
    chance.shuffle(others)
    mixed = hidden + others[len(captions) :]
    chance.shuffle(mixed)
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "mixed.txt", mixed)
    for name, lines in zip(MODELS, (captions, others[: len(captions)]), strict=True):
        write(folder / f"{name}.txt", lines)
        keys = {"data.train": str(folder / f"{name}.txt"), "train.minutes": 2.5}
        jaxlm.train(jaxlm.get_config("sentence_lm", keys), folder / name)
        jaxlm.load(folder / name).export(folder / f"{name}-int8", "portable", int8=True)
    return set(hidden)


def find(folder: Path, hidden: set[str]) -> None:
    import kenlm

    mixed = list(read_lines(folder / "mixed.txt"))
    words = sum(len(line.split()) for line in mixed)

    def report(name: str, seconds: float, kept: list[str]) -> None:
        found = sum(line in hidden for line in kept)
        print(f"{name}: {found:,} captions among {len(kept):,}; {words / seconds:,.0f} words/s")

    for form in "", "-int8":
        ours, general = (jaxlm.load(folder / f"{name}{form}") for name in MODELS)
        out = folder / f"kept{form}"
        job = partial(jaxlm.filter_corpus, ours, folder / "mixed.txt", out, against=general)
        seconds, _ = timed(partial(job, keep=1 / (HAY + 1)))
        report(f"jaxlm{form}", seconds, list(read_lines(out / "mixed.txt")))
    near, far = (
        kenlm.Model(str(kneser_ney(read_lines(folder / f"{name}.txt"), 4, folder / f"{name}.arpa")))
        for name in MODELS
    )
    seconds, costs = timed(
        lambda: [(far.score(line) - near.score(line)) / (len(line.encode()) + 1) for line in mixed]
    )
    report("KenLM", seconds, [mixed[at] for at in np.argsort(costs)[: len(mixed) // (HAY + 1)]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    print(describe_machine("jax", "onnxruntime"))
    find(given.folder, prepare(given.data, given.folder))


if __name__ == "__main__":
    main()
