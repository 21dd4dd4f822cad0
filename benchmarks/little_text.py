"""The default language model on the first tokens of Penn Treebank, beside a Kneser-Ney 5-gram.

It needs `lmplz`. python -m benchmarks.little_text PTB. Both have the vocabulary of the run, and are
judged on the whole test text.
"""

import argparse
import itertools
import math
import time
from pathlib import Path

import jaxlm
from benchmarks.harness import describe_machine
from benchmarks.kenlm_model import kneser_ney
from jaxlm.speech.arpa import Arpa
from jaxlm.text.records.decoding import read_lines

VALID_TOKENS = 12_000


def first_lines(file: Path, tokens: int) -> list[str]:
    """As many whole lines as fit, with one token for each line's end."""
    lines = list(read_lines(file))
    totals = itertools.accumulate(len(line.split()) + 1 for line in lines)
    return [line for line, total in zip(lines, totals, strict=True) if total <= tokens]


def five_gram_perplexity(
    train: list[str], held_out: list[str], known: set[str], file: Path
) -> float:
    """KenLM keeps <unk> for itself, so our unknown token is an ordinary word to it."""

    def words(line: str) -> list[str]:
        return [word if word in known and word != "<unk>" else "UNKNOWN" for word in line.split()]

    arpa = Arpa(
        str(file), read_lines(kneser_ney((" ".join(words(line)) for line in train), 5, file))
    )
    return math.exp(-arpa.log_probs([arpa.ids(words(line)) for line in held_out]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ptb", type=Path)
    parser.add_argument("--tokens", type=int, nargs="+", default=[50_000, 250_000])
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/little_text"), help="kept, so that it can resume"
    )
    given = parser.parse_args()
    print(describe_machine("jax"))
    print("tokens\twho\tvalidation\ttest\tCPU seconds")
    valid = first_lines(given.ptb / "ptb.valid.txt", VALID_TOKENS)
    test = list(read_lines(given.ptb / "ptb.test.txt"))
    for tokens in given.tokens:
        train = first_lines(next(given.ptb.glob("ptb.train.txt*")), tokens)
        keys = {"data.train": train, "data.valid": valid, "data.test": test}
        start = time.process_time()
        run = given.runs / str(tokens)
        result = jaxlm.train(jaxlm.get_config("awd", keys), run)
        figures = (f"{result[split]['perplexity']:.1f}" for split in ("valid", "test"))
        print(
            tokens,
            "the default",
            *figures,
            f"{time.process_time() - start:.0f}",
            sep="\t",
            flush=True,
        )
        known = set(jaxlm.load(run).tokens)
        file = given.runs / f"{tokens}.arpa"
        figures = (
            f"{five_gram_perplexity(train, lines, known, file):.1f}" for lines in (valid, test)
        )
        print(tokens, "the 5-gram", *figures, sep="\t", flush=True)


if __name__ == "__main__":
    main()
