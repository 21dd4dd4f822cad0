"""Floors, ceilings and bands."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.filtering.cuts import find_cuts
from jaxlm.filtering.summary import rough
from tests.helpers import assert_close, sentences

LINES = list(dict.fromkeys(sentences(60, 5)))[:20]


def write(documents):
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))


def read(folder):
    return list(map(json.loads, Path(folder, "a.jsonl").read_text().splitlines()))


costs = st.sampled_from([-2.5, -1e-4, 0.0, 1.0, 1.00001, 1.004, 1.006, 9.999, 10.0, 10.04])


@given(st.lists(st.lists(costs, max_size=9), max_size=5), st.floats(0, 1))
def test_the_cuts_pick_what_a_stable_sort_does(shards, share):
    def count_costs(near):
        for name, own in reversed(list(enumerate(shards))):
            exact = (cost for cost in own if rough(cost) == near)
            yield name, Counter(map(rough, own) if near is None else exact)

    cuts = find_cuts(share, range(len(shards)), count_costs)
    chunks = [(name, half) for name, own in enumerate(shards) for half in (own[:3], own[3:])]
    ahead = [flag for name, half in chunks for flag in cuts[name].are_ahead(np.array(half))]
    order = np.argsort([cost for own in shards for cost in own], kind="stable")
    assert np.flatnonzero(ahead).tolist() == sorted(order[: round(share * len(order))])


@pytest.mark.parametrize("score", ["perplexity", "bits_per_byte", "band"])
def test_a_floor_and_a_ceiling_keep_the_middle_and_annotate_both_sides(score, model, exported, cli):
    write(LINES)
    name = score.replace("band", "bits_per_byte")
    values = {found.text: getattr(found, name) for found in model.score(LINES)}
    ranked = sorted(LINES, key=values.get)
    floor, ceiling = ((values[ranked[at - 1]] + values[ranked[at]]) / 2 for at in (4, 14))
    flag = name.replace("_", "-")
    limits = [f"--min-{flag}={floor}", f"--max-{flag}={ceiling}"]
    limits = ["--keep=0.2:0.7"] if score == "band" else limits
    command = "filter", exported("sentence_lm"), "a.jsonl", "--out=kept", "--rejected=rest"
    summary = cli(*command, *limits, "--annotate")[1]
    assert [row["text"] for row in read("kept")] == [x for x in LINES if x in ranked[4:14]]
    rows = read("kept") + read("rest")
    assert len(rows) == len(LINES)
    assert_close([row[name] for row in rows], [values[row["text"]] for row in rows])
    near = [line.split("\t")[0] for line in summary.partition("\ncut\t")[2].splitlines()[1:]]
    assert near[0] == near[-1] == "rejected" and "kept" in near


@pytest.mark.parametrize("rule", ["min_perplexity", "min_bits_per_byte", "keep"])
def test_a_floor_rejects_a_repeated_line_however_ordinary_it_is(rule, model):
    prose = ["\n".join(LINES[at : at + 4]) for at in range(0, 20, 4)]
    spam = [f"{line}\n" * 9 for line in LINES[:4]]
    write([*prose, *spam, f"{LINES[0]} . " * 99])
    scores = model.score(prose)
    limits = {
        "min_perplexity": 0.99 * min(score.perplexity for score in scores),
        "min_bits_per_byte": 0.99 * min(score.bits_per_byte for score in scores),
        "keep": (0.5, 1),
    }
    jaxlm.filter_corpus(model, "a.jsonl", "kept", **{rule: limits[rule]})
    assert [row["text"] for row in read("kept")] == prose


def test_repeating_junk_does_not_get_it_under_the_ceiling(model):
    write(["zq xv kjw\n" * 9])
    ceiling = model.score("zq xv kjw").bits_per_byte / 2
    limits = {"min_bits_per_byte": 0.01, "max_bits_per_byte": ceiling}
    assert jaxlm.filter_corpus(model, "a.jsonl", "kept", **limits).records["kept"] == 0


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("--keep=0.5:0.1", "the smaller first"),
        ("--keep=5%", "a band such as"),
        ("--keep=0.1:2", "from 0 to 1"),
        ("--min-perplexity=90 --max-perplexity=20", "must be under --max-perplexity"),
        ("--min-bits-per-byte=nan", "must be under --max-bits-per-byte"),
        ("--max-bits-per-byte=0", "no text is under that"),
        ("--min-perplexity=9 --max-bits-per-byte=2", "in just one way"),
        ("--min-bits-per-byte=1 --keep=0.5", "in just one way"),
    ],
)
def test_limits_that_cannot_work_are_refused(limits, message, exported, refused):
    write(LINES)
    assert message in refused(
        "filter", exported("sentence_lm"), "a.jsonl", *limits.split(), "--out=b"
    )


def test_a_share_follows_a_change_to_another_file(model):
    Path("in").mkdir()
    Path("in/a.txt").write_text(f"{LINES[0]} zq\n")
    for other, kept in ("zq xv kjw", f"{LINES[0]} zq\n"), (LINES[0], ""):
        Path("in/b.txt").write_text(f"{other}\n")
        jaxlm.filter_corpus(model, "in", "out", keep=0.5)
        assert Path("out/a.txt").read_text() == kept
