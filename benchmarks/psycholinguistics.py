"""A language model's surprisal against reading times and minimal pairs, beside a KenLM 5-gram.

python -m benchmarks.psycholinguistics DATA RUN

DATA holds `reading-times` and `blimp`. The 5-gram has the run's training lines, as words with
their punctuation apart. It needs `lmplz` on the path.
"""

import argparse
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas

import jaxlm
from benchmarks.harness import describe_machine
from benchmarks.kenlm_model import kneser_ney
from jaxlm.config.settings import DataSettings
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.datasets.splits import load_splits

CONTROLS = ["length", "Subtlex_log10", "position"]


def log_likelihood(table: pandas.DataFrame, columns: list[str]) -> float:
    """Of a linear model of the first-pass reading time, less a constant."""
    inputs = np.column_stack([np.ones(len(table)), table[columns]])
    weights = np.linalg.lstsq(inputs, table.RTfirstpass)[0]
    return -len(table) / 2 * np.log(np.var(table.RTfirstpass - inputs @ weights))


def reading_times(model: Any, table: pandas.DataFrame) -> None:
    scored = model.surprisal(table, "sent_id", order="position")
    assert scored[table.columns].equals(table) and scored.surprisal.notna().all()
    scored["Subtlex_log10"] = pandas.to_numeric(scored.Subtlex_log10, errors="coerce")
    scored = scored.dropna(subset=[*CONTROLS, "RTfirstpass"])
    print(f"Log-likelihood gained on {len(scored):,} of {len(table):,} words")
    for name in "trigram", "rnn", "s_GPT2", "surprisal":
        gain = log_likelihood(scored, [*CONTROLS, name]) - log_likelihood(scored, CONTROLS)
        print(f"  {name}: {gain:.1f}")


def as_words(line: str) -> str:
    """Curly apostrophes become straight ones, which the pairs have."""
    return " ".join(re.findall(r"\w+|'\w+|[^\w\s]", line.replace("\u2019", "'")))


def minimal_pairs(model: Any, files: list[Path], folder: Path) -> None:
    import kenlm

    found = model.eval(pairs=files)
    low, high = found["interval"]
    print(f"BLiMP, jaxlm: {found['accuracy']:.1%} ({low:.1%} to {high:.1%}), {found['ties']} ties")
    _, corpora = load_splits(DataSettings.of(model.config), model._processor)
    lines = map(model._processor.tokenizer.decode, spelt_lines(corpora["train"]))
    peer = kenlm.Model(str(kneser_ney(map(as_words, lines), 5, folder / "five.arpa")))
    pairs = pandas.concat(pandas.read_json(file, lines=True) for file in files)
    good = pairs.sentence_good.map(as_words).map(peer.score)
    bad = pairs.sentence_bad.map(as_words).map(peer.score)
    ties = good == bad
    print(f"BLiMP, KenLM: {((good > bad) + ties / 2).mean():.1%}, {ties.sum()} ties")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run")
    given = parser.parse_args()
    print(describe_machine("jax"))
    model = jaxlm.load(given.run)
    table = pandas.read_csv(given.data / "reading-times/ucl.csv", converters={"word": str})
    reading_times(model, table)
    with tempfile.TemporaryDirectory() as folder:
        minimal_pairs(model, sorted(given.data.glob("blimp/*.jsonl")), Path(folder))


if __name__ == "__main__":
    main()
