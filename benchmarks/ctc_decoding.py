"""`decode` beside pyctcdecode with KenLM, at one beam. It needs those two packages.

python -m benchmarks.ctc_decoding SPEECH RUN

SPEECH is what `benchmarks.spoken_captions` wrote, and RUN was trained on its text. Each side's
weights are tuned on the development utterances. Times are CPU seconds.
"""

import argparse
import itertools
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import contender, describe_machine, ratio
from benchmarks.kenlm_model import four_gram
from jaxlm.speech.references import edits, interval
from jaxlm.text.corpus.vocabulary import read_labels

BEAM = 25
ROUNDS = 3
FRAMES_A_SECOND = 50
Decode = Callable[[], tuple[float, list[str], Any]]


def references(speech: Path, split: str) -> list[str]:
    return [
        line.partition(" ")[2]
        for line in (speech / f"{split}.text").read_text(encoding="utf-8").splitlines()
    ]


def word_errors(texts: list[str], wanted: list[str]) -> tuple[np.ndarray, np.ndarray]:
    return edits([[text.upper()] for text in texts], wanted, "wer")


def clocked(work: Callable[[], list[str]], weights: Any) -> Decode:
    def run() -> tuple[float, list[str], Any]:
        start = time.process_time()
        texts = work()
        return time.process_time() - start, texts, weights

    return run


def ours(speech: Path, run: Path) -> Decode:
    model = jaxlm.load(run)
    labels = speech / "vocab.json"
    tuned = model.decode_ctc(
        speech / "dev.npz", labels, beam=BEAM, references=speech / "dev.text", tune=True
    ).weights
    weights = {name: tuned[name] for name in ("lm", "length", "unknown")}
    return clocked(
        lambda: [
            *model.decode_ctc(speech / "test.npz", labels, beam=BEAM, weights=weights).best.values()
        ],
        weights,
    )


def peer(speech: Path, arpa: Path) -> Decode:
    from pyctcdecode import build_ctcdecoder

    logging.disable(logging.WARNING)
    decoder = build_ctcdecoder(
        [label.lower() for label in read_labels(speech / "vocab.json")], str(arpa)
    )
    dev, test = (list(np.load(speech / f"{split}.npz").values()) for split in ("dev", "test"))

    def decoded(arrays: list[np.ndarray], weights: dict[str, float]) -> list[str]:
        decoder.reset_params(**weights)
        return [decoder.decode(array, beam_width=BEAM) for array in arrays]

    weights = {"alpha": 0.5, "beta": 1.5, "unk_score_offset": -10.0}
    grid = {
        "alpha": (0.3, 0.5, 0.7, 0.9, 1.2, 1.5),
        "unk_score_offset": (-3.0, -6.0, -10.0, -15.0, -25.0),
        "beta": (-3.0, -1.5, 0.0, 1.5, 3.0),
    }
    errors: dict[str, int] = {}
    for name in itertools.chain(grid, grid):
        candidates = [weights | {name: value} for value in grid[name]]
        for candidate in candidates:
            if str(candidate) not in errors:
                errors[str(candidate)] = word_errors(
                    decoded(dev, candidate), references(speech, "dev")
                )[0].sum()
        weights = min(candidates, key=lambda candidate: errors[str(candidate)])
    return clocked(lambda: decoded(test, weights), weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "speech", "run":
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax", "pyctcdecode"))
    arpa = four_gram(given.speech / "train.txt", given.speech / "words.arpa")
    with (
        contender(ours, given.speech, given.run) as mine,
        contender(peer, given.speech, arpa) as theirs,
    ):
        rounds = [(mine()[1], theirs()[1]) for _ in range(ROUNDS)]
    audio = sum(map(len, np.load(given.speech / "test.npz").values())) / FRAMES_A_SECOND
    counts = []
    seconds = [[turn[side][0] for turn in rounds] for side in (0, 1)]
    for name, (_, texts, weights), times in zip(
        ("jaxlm", "pyctcdecode"), rounds[0], seconds, strict=True
    ):
        errors, lengths = word_errors(texts, references(given.speech, "test"))
        counts.append(errors)
        print(
            f"{name}: {errors.sum() / lengths.sum():.2%}, "
            f"in {np.median(times) / audio:.3f} of real time; {weights}"
        )
    low, high = interval(counts[0] - counts[1], lengths)
    print(
        f"{1 - counts[0].sum() / counts[1].sum():.1%} fewer errors; "
        f"{100 * low:+.2f} to {100 * high:+.2f} points"
    )
    print(f"Speed ratio, on {audio:,.0f} seconds of speech: {ratio(*seconds)}")


if __name__ == "__main__":
    main()
