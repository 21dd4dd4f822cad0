"""`decode` beside pyctcdecode with KenLM: errors, speed, streams, word times and hotwords."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

import jaxlm
from benchmarks.harness import Bench, Figures, race, ratio
from benchmarks.kenlm_model import four_gram
from benchmarks.spoken_captions import write_speech
from jaxlm.text.corpus.vocabulary import read_labels
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken

BEAM = 25
NARROW_BEAM = 6
ROUNDS = 3
FRAMES_A_SECOND = 50
Words = list[tuple[str, int, int]]  # An utterance's, each with its first and last frame.
Decode = Callable[[list[str]], list[Words]]  # From the hotwords, to the test utterances' words.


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


def ours(speech: Path, run: Path, beam: int, as_stream: bool) -> Decode:
    model = jaxlm.load(run)
    labels = speech / "vocab.json"
    tuned = model.decode_ctc(speech / "dev.npz", labels, references=speech / "dev.text", tune=True)
    weights = {name: tuned.weights[name] for name in ("lm", "length", "unknown")}
    test = frames(speech, "test")

    def streamed(stream: Any, array: np.ndarray) -> Any:
        for first in range(0, len(array), FRAMES_A_SECOND // 5):
            stream.feed(array[first : first + FRAMES_A_SECOND // 5])
        return stream.finish().words

    def decode(hotwords: list[str]) -> list[Words]:
        options = {"beam": beam, "weights": weights, "hotwords": hotwords}
        if as_stream:
            stream = model.ctc_stream(labels, **options)
            found = [streamed(stream, array) for array in test]
        else:
            found = model.decode_ctc(test, labels, **options).words.values()
        return [[(word.lower(), first, last) for word, first, last, _ in one] for one in found]

    return decode


def peer(speech: Path, arpa: Path) -> Decode:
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
    return functools.partial(decode, frames(speech, "test"))


def share_on_time(mine: list[Words], theirs: list[Words]) -> float:
    """Within two frames at both ends, for the utterances whose two transcripts are the same."""
    gaps = [
        max(abs(a[1] - b[1]), abs(a[2] - b[2]))
        for one, other in zip(mine, theirs, strict=True)
        if [word for word, *_ in one] == [word for word, *_ in other]
        for a, b in zip(one, other, strict=True)
    ]
    return float(np.mean(np.array(gaps) <= 2))


def hotword_cells(found: list[Words], wanted: list[list[str]], hot: list[str]) -> list[str]:
    spoken = [Counter(word for word in one if word in hot) for one in wanted]
    heard = [Counter(word for word, *_ in one if word in hot) for one in found]
    hits = sum((a & b).total() for a, b in zip(spoken, heard, strict=True))
    false = sum(map(Counter.total, heard)) - hits
    recall = f"{hits} of {sum(map(Counter.total, spoken))}"
    return [recall, str(false), f"{error_rate(found, wanted, hot):.2%}"]


def measure(bench: Bench) -> Figures:
    speech = bench.folder / "speech"
    if not (speech / "test.text").exists():
        write_speech(bench.data / "multi30k", speech)
    run = bench.run("captions")
    wanted = references(speech, "test")
    learnt = set(as_spoken("\n".join(read_lines(speech / "train.txt"))).split())
    hot = sorted(set(itertools.chain(*wanted)) - learnt)
    entries: dict[str, tuple[Any, ...]] = {
        "jaxlm": (ours, speech, run, BEAM, False),
        "jaxlm, as a stream": (ours, speech, run, BEAM, True),
        f"jaxlm, with a beam of {NARROW_BEAM}": (ours, speech, run, NARROW_BEAM, False),
        "pyctcdecode": (peer, speech, four_gram(speech / "train.txt", speech / "words.arpa")),
    }
    found = race(entries, [[]] * (1 + ROUNDS) + [hot])
    audio = sum(map(len, frames(speech, "test"))) / FRAMES_A_SECOND
    theirs = found["pyctcdecode"]
    rows = [["decoder", "word errors", "share of real time", "speed ratio", "words on time"]]
    biased = [["decoder", "list", "hotwords found", "false hotwords", "errors on other words"]]
    for name, (seconds, results, _) in found.items():
        errors = f"{error_rate(results[0], wanted):.1%}"
        share = f"{np.median(seconds[:ROUNDS]) / audio:.2%}"
        speed = ratio(seconds[:ROUNDS], theirs.seconds[:ROUNDS])
        on_time = f"{share_on_time(results[0], theirs.results[0]):.1%}"
        rows.append(
            [name, errors, share, *(["", ""] if results is theirs.results else [speed, on_time])]
        )
        if "," not in name:
            biased.append([name, "not given", *hotword_cells(results[0], wanted, hot)])
            biased.append([name, "given", *hotword_cells(results[-1], wanted, hot)])
    assert found["jaxlm"].results == found["jaxlm, as a stream"].results
    mine = f"{rows[1][1]}, at {rows[1][3].split()[0]} times the speed"
    headline = ["decoding noisy synthetic speech: word errors", mine, f"pyctcdecode: {rows[-1][1]}"]
    return Figures({"decoding": rows, "hotwords": biased}, [headline])
