"""Rescoring a recogniser's lists for LibriSpeech, beside a KenLM 4-gram of the same text."""

import tarfile

import numpy as np

import jaxlm
from benchmarks.harness import Bench, Figures
from benchmarks.kenlm_model import four_gram
from jaxlm.speech.nbest import read_nbest
from jaxlm.speech.references import read_references
from jaxlm.speech.rescoring import WEIGHTS, Rescored, ranking
from jaxlm.text.tokenizers.rules import as_spoken

SPLITS = "dev_other", "test_other"


def with_kenlm(bench: Bench, split: str, weights: dict[str, float] | None) -> Rescored:
    """Without `weights`, they are tuned as ours are."""
    import kenlm

    arpa = four_gram(bench.data / "novels/novels.txt.xz", bench.folder / "all-novels.arpa")
    model = kenlm.Model(str(arpa))
    flat = read_nbest(bench.folder / "lists/inference" / split, "auto", {})
    flat = sorted(flat, key=lambda found: (found.utterance, found.rank))
    texts: dict[str, list[str]] = {}
    for hypothesis in flat:
        texts.setdefault(hypothesis.utterance, []).append(hypothesis.text)
    spoken = [as_spoken(hypothesis.text) for hypothesis in flat]
    features = {
        "score": np.array([hypothesis.scores["score"] for hypothesis in flat]),
        "lm": np.array(list(map(model.score, spoken))) * np.log(10),
        "length": np.array([len(text.split()) for text in spoken]),
        "unknown": -np.array([sum(word not in model for word in text.split()) for text in spoken]),
    }
    right = read_references(bench.folder / "lists/ground_truth" / split / "text", texts.keys())
    first = {name: WEIGHTS[name] for name in features}
    return ranking(texts, features, weights or first, right, tune=weights is None)


def measure(bench: Bench) -> Figures:
    lists = bench.folder / "lists"
    with tarfile.open(next((bench.data / "librispeech-nbest").glob("*.tar*"))) as archive:
        archive.extractall(lists, filter="data")
    model = jaxlm.load(bench.run("default"))

    def with_ours(bench: Bench, split: str, weights: dict[str, float] | None) -> Rescored:
        right = lists / "ground_truth" / split / "text"
        nbest = lists / "inference" / split
        return model.rescore(nbest, references=right, weights=weights, tune=weights is None)

    rows = []
    for name, rescore in {"jaxlm": with_ours, "KenLM": with_kenlm}.items():
        dev = rescore(bench, SPLITS[0], None)
        test = rescore(bench, SPLITS[1], dev.weights)
        assert dev.errors and test.errors and test.intervals
        rates = [dev.errors["wer"], test.errors["wer"]]
        change = " to ".join(f"{100 * bound:+.2f}" for bound in test.intervals["wer"])
        rows.append([name, *(f"{rate['after']:.2%}" for rate in rates), change])
    for name, when in {"the recogniser alone": "before", "each list's best": "oracle"}.items():
        rows.append([name, *(f"{rate[when]:.2%}" for rate in rates), ""])
    header = ["word error rate", *SPLITS, "change in points (95% interval)"]
    job = f"rescoring LibriSpeech: word errors, from {rows[2][2]}"
    return Figures({"rescoring": [header, *rows]}, [[job, rows[0][2], f"KenLM: {rows[1][2]}"]])
