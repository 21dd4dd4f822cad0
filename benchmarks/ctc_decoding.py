"""`decode` beside pyctcdecode with KenLM: errors, speed, streams, word times and hotwords.

python -m benchmarks.ctc_decoding SPEECH RUN

SPEECH is what `benchmarks.spoken_captions` wrote, and RUN was trained on its text. Each side's
weights are tuned on the development utterances. Times are CPU seconds.
"""

import argparse
import functools
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

import jaxlm
from benchmarks.harness import contender, describe_machine, ratio
from benchmarks.kenlm_model import four_gram
from jaxlm.text.corpus.vocabulary import read_labels
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken

BEAM = 25
NARROW_BEAM = 6
ROUNDS = 3
FRAMES_A_SECOND = 50
Words = list[tuple[str, int, int]]  # An utterance's, each with its first and last frame.
Decode = Callable[..., list[Words]]


def frames(speech: Path, split: str) -> list[np.ndarray]:
    return list(np.load(speech / f"{split}.npz").values())


def references(speech: Path, split: str) -> list[list[str]]:
    return [line.lower().split()[1:] for line in read_lines(speech / f"{split}.text")]


def error_rate(found: list[Words], wanted: list[list[str]], without: Collection[str] = ()) -> float:
    """Errors on the right words that are listed in `without` do not count. Any insertion does."""
    errors = 0
    for one, right in zip(found, wanted, strict=True):
        for edit in Levenshtein.editops(right, [word for word, *_ in one]):
            errors += edit.tag == "insert" or right[edit.src_pos] not in without
    return errors / sum(word not in without for right in wanted for word in right)


def clocked(decode: Decode, speech: Path) -> Callable[..., tuple[float, list[Words]]]:
    test = frames(speech, "test")

    def run(options: dict[str, Any]) -> tuple[float, list[Words]]:
        start = time.process_time()
        found = decode(test, **options)
        return time.process_time() - start, found

    return run


def ours(speech: Path, run: Path) -> Callable[..., Any]:
    model = jaxlm.load(run)
    labels = speech / "vocab.json"
    tuned = model.decode_ctc(speech / "dev.npz", labels, references=speech / "dev.text", tune=True)
    weights = {name: tuned.weights[name] for name in ("lm", "length", "unknown")}

    def streamed(stream: Any, array: np.ndarray) -> Any:
        for first in range(0, len(array), FRAMES_A_SECOND // 5):
            stream.feed(array[first : first + FRAMES_A_SECOND // 5])
        return stream.finish().words

    def decode(arrays: list[np.ndarray], as_stream: bool = False, **options: Any) -> list[Words]:
        if as_stream:
            stream = model.ctc_stream(labels, weights=weights)
            found = [streamed(stream, array) for array in arrays]
        else:
            found = model.decode_ctc(arrays, labels, weights=weights, **options).words.values()
        return [[(word.lower(), first, last) for word, first, last, _ in one] for one in found]

    return clocked(decode, speech)


def peer(speech: Path, arpa: Path) -> Callable[..., Any]:
    from pyctcdecode import build_ctcdecoder

    logging.disable(logging.WARNING)
    labels = [label.lower() for label in read_labels(speech / "vocab.json")]
    decoder = build_ctcdecoder(labels, str(arpa))

    def decode(arrays: list[np.ndarray], hotwords: Sequence[str] = ()) -> list[Words]:
        """As its own `decode` does, which gives no times."""
        options = {"beam_width": BEAM, "prune_history": True, "hotwords": hotwords}
        beams = (decoder.decode_beams(array, **options)[0] for array in arrays)
        return [[(word, first, end - 1) for word, (first, end) in beam[2]] for beam in beams]

    grid = {
        "alpha": (0.3, 0.5, 0.7, 0.9, 1.2, 1.5),
        "unk_score_offset": (-3.0, -6.0, -10.0, -15.0, -25.0),
        "beta": (-3.0, -1.5, 0.0, 1.5, 3.0),
    }

    @functools.cache
    def dev_errors(**weights: float) -> float:
        decoder.reset_params(**weights)
        return error_rate(decode(frames(speech, "dev")), references(speech, "dev"))

    weights = {"alpha": 0.5, "beta": 1.5, "unk_score_offset": -10.0}
    for name in itertools.chain(grid, grid):
        candidates = [weights | {name: value} for value in grid[name]]
        weights = min(candidates, key=lambda candidate: dev_errors(**candidate))
    decoder.reset_params(**weights)
    return clocked(decode, speech)


def compare_times(mine: list[Words], theirs: list[Words]) -> None:
    """For the words of the utterances where the two transcripts are the same."""
    gaps = [
        max(abs(a[1] - b[1]), abs(a[2] - b[2]))
        for one, other in zip(mine, theirs, strict=True)
        if [word for word, *_ in one] == [word for word, *_ in other]
        for a, b in zip(one, other, strict=True)
    ]
    near = np.mean(np.array(gaps) <= 2)
    print(f"Word times: {near:.1%} of {len(gaps):,} within two frames; at most {max(gaps)} apart")


def report_hotwords(
    name: str, plain: list[Words], biased: list[Words], wanted: list[list[str]], hot: list[str]
) -> None:
    spoken = [Counter(word for word in one if word in hot) for one in wanted]
    for label, found in ("without", plain), ("with", biased):
        heard = [Counter(word for word, *_ in one if word in hot) for one in found]
        hits = sum((a & b).total() for a, b in zip(spoken, heard, strict=True))
        false = sum(map(Counter.total, heard)) - hits
        print(
            f"{name} {label} hotwords: {hits} of {sum(map(Counter.total, spoken))} found, "
            f"{false} false; {error_rate(found, wanted, hot):.2%} on the other words"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "speech", "run":
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    print(describe_machine("onnxruntime", "pyctcdecode"))
    arpa = four_gram(given.speech / "train.txt", given.speech / "words.arpa")
    wanted = references(given.speech, "test")
    learnt = set(as_spoken("\n".join(read_lines(given.speech / "train.txt"))).split())
    hot = sorted(set(itertools.chain(*wanted)) - learnt)
    with (
        contender(ours, given.speech, given.run) as mine,
        contender(peer, given.speech, arpa) as theirs,
    ):
        jobs = {
            "pyctcdecode": (theirs, {}),
            "jaxlm": (mine, {}),
            f"jaxlm with a beam of {NARROW_BEAM}": (mine, {"beam": NARROW_BEAM}),
            "jaxlm's stream": (mine, {"as_stream": True}),
        }
        rounds = [{name: run(how)[1] for name, (run, how) in jobs.items()} for _ in range(ROUNDS)]
        biased = {"jaxlm": mine({"hotwords": hot}), "pyctcdecode": theirs({"hotwords": hot})}
    audio = sum(map(len, frames(given.speech, "test"))) / FRAMES_A_SECOND
    seconds = {name: [turn[name][0] for turn in rounds] for name in jobs}
    found = {name: words for name, (_, words) in rounds[0].items()}
    for name, times in seconds.items():
        print(
            f"{name}: {error_rate(found[name], wanted):.2%}, in {np.median(times) / audio:.4f} of "
            f"{audio:,.0f} seconds; speed ratio {ratio(times, seconds['pyctcdecode'])}"
        )
    print("The stream gives the same words and times:", found["jaxlm's stream"] == found["jaxlm"])
    compare_times(found["jaxlm"], found["pyctcdecode"])
    for name, (_, (_, words), _) in biased.items():
        report_hotwords(name, found[name], words, wanted, hot)


if __name__ == "__main__":
    main()
