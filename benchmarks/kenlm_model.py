"""The n-gram peer of several benchmarks. It needs KenLM's `lmplz` on the path."""

import math
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import filelock

import jaxlm
from benchmarks.harness import Bench
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken

UNKNOWN = "UNKNOWN"  # KenLM keeps `<unk>` for itself, so ours is an ordinary word to it.


def kneser_ney(lines: Iterable[str], order: int, arpa: Path) -> Path:
    """Modified Kneser-Ney with no pruning. It is built once."""
    with filelock.FileLock(f"{arpa}.lock"):
        if not arpa.exists():
            options = f"--order={order}", "--memory=2G", "--discount_fallback", f"--arpa={arpa}.new"
            text = "".join(f"{line}\n" for line in lines).encode()
            subprocess.run(["lmplz", *options], input=text, check=True, capture_output=True)
            Path(f"{arpa}.new").rename(arpa)
    return arpa


def four_gram(text: Path, arpa: Path) -> Path:
    """On the words that `data.normalize=speech` gives."""
    return kneser_ney(map(as_spoken, read_lines(text)), 4, arpa)


def split_lines(model: Any, split: str) -> list[str]:
    """A run's own lines, in its own vocabulary."""
    tokens = [UNKNOWN if token == "<unk>" else token for token in model.tokens]
    corpus = model._origin.own_text.split(model._processor, split)
    return [" ".join(map(tokens.__getitem__, ids.tolist())) for ids in corpus.each_line()]


def beside_novels(bench: Bench) -> Path:
    """A 4-gram with the training text and the vocabulary of the models of the novels."""
    lines = split_lines(jaxlm.load(bench.run("one-minute")), "train")
    return kneser_ney(lines, 4, bench.folder / "novels.arpa")


def bits_per_byte(model: Any, loss: float) -> float:
    """For a peer's loss on a run's validation text. It spells unknown words as the run does."""
    sums = model._processor.text_sums(model._validation_text())
    return (loss + sums["spelling"]) / math.log(2) / sums["bytes"]


def held_out_bits(arpa: Path, model: Any) -> float:
    import kenlm

    total = sum(map(kenlm.Model(str(arpa)).score, split_lines(model, "valid")))
    return bits_per_byte(model, -math.log(10) * total)
