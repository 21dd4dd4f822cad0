"""A line's side depends on its own text, and a run's validation text is never drawn from changed
data.
"""

import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.text.datasets.documents import load_documents
from jaxlm.text.datasets.holding_out import each_line
from jaxlm.text.datasets.pairs import load_pairs, spelt_lines
from jaxlm.text.datasets.splits import load_splits
from tests.helpers import data_config

LINES = [f"Line {number} of the text." for number in range(600)]


def sides(task, lines, **keys):
    """The numbers of the training lines, and of the held-out ones."""
    rows = {
        "classifier": [
            {"text": line, "label": "ab"[int(line.split()[1]) % 2]}
            for line in lines
            if line[:1] == "L"
        ],
        "seq2seq": [(line, "x y") for line in lines],
    }.get(task, lines)
    data = DataSettings.of(jaxlm.get_config(task, {"data.train": rows, "data.holdout": 0.1} | keys))
    if task == "classifier":
        corpora = {
            name: some.corpus for name, some in load_documents(data, None, False).documents.items()
        }
    elif task == "seq2seq":
        corpora = {name: pairs.source for name, pairs in load_pairs(data, None)[1].items()}
    else:
        corpora = load_splits(data)[1]
    spelt = (
        ["".join(filter(str.isdigit, "".join(line))) for line in spelt_lines(corpora[name])]
        for name in corpora
    )
    return [{int(number) for number in numbers if number} for numbers in spelt]


@pytest.mark.parametrize("task", ["awd", "cbow", "seq2seq", "classifier"])
def test_a_lines_side_depends_on_neither_the_other_lines_nor_the_tokenizer(task):
    train, held = sides(task, LINES, **{"data.tokenizer": "whitespace"})
    assert train | held == set(range(600)) and not train & held and 40 < len(held) < 80
    assert sides(task, LINES, **{"data.tokenizer": "characters"}) == [train, held]
    others = [*LINES[30:], *(f"Line {number} is new." for number in range(600, 660))]
    random.Random(0).shuffle(others)
    moved = (sides(task, others, **{"data.tokenizer": "whitespace"})[1] ^ held) & set(
        range(30, 600)
    )
    assert len(moved) <= (8 if task == "classifier" else 0)  # Each class gives exactly its share.
    assert sides(task, LINES, seed=1, **{"data.tokenizer": "whitespace"})[1] != held


def test_copies_go_together_and_a_very_common_line_is_never_held_out():
    copies = [*LINES, *(line.upper().rstrip(".") for line in LINES), *["", "9999"] * 300]
    for seed in range(12):
        train, held = sides("awd", copies, seed=seed)
        assert not train & held and 9999 in train


@settings(max_examples=15)
@given(st.lists(st.integers(0, 900), max_size=5), st.integers(1, 3000))
def test_a_long_line_is_divided_alike_however_it_is_read(lengths, size):
    text = "".join(" ".join(map(str, range(length))) + "\n" for length in lengths)
    whole, in_chunks = ([text], [text[at : at + size] for at in range(0, len(text), size)])
    assert (
        list(each_line(in_chunks, 1500)) == list(each_line(whole, 1500))
        and "".join(each_line(whole, 1500)) == text
    )


@pytest.mark.parametrize("words", [60, 40_000])
def test_a_text_of_one_line_gives_its_share_and_loses_no_word(words):
    corpora = load_splits(data_config(train=[" ".join(map(str, range(words)))]))[1]
    train, valid = (
        [
            corpus.part.tokens.types[n]
            for a, b in corpus.part.spans
            for n in corpus.part.tokens.numbers[a + 1 : b + 1]
            if n
        ]
        for corpus in corpora.values()
    )
    assert sorted(map(int, train + valid)) == list(range(words)) and 0.02 < len(valid) / words < 0.1


def test_a_fault_is_placed_in_the_file_and_not_in_its_share(tmp_path):
    (file := tmp_path / "ids.txt").write_text(
        "".join(f"{number} 7\n" for number in range(300)) + "1 x\n"
    )
    with pytest.raises(jaxlm.UsageError, match=r"ids.txt, line 301: 'x' is not an id"):
        load_splits(data_config(train=file, tokenizer="ids"))


@pytest.mark.parametrize("task", ["awd", "sentence_lm", "cbow", "classifier", "seq2seq"])
def test_validation_is_refused_once_the_data_has_changed(task, cli, refused, tmp_path, caplog):
    from tests.test_stored_runs import unpacked

    unpacked(f"193e00f/{task}")
    config = tmp_path / "run/config.json"
    config.write_text(config.read_text().replace('"test": "data/', '"test": null, "was": "'))
    for file in tmp_path.glob("data/**/train.*"):
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(lines + lines[1:9]))
    assert "the data has changed since run was trained" in refused("eval", "run")
    if task in ("awd", "sentence_lm"):
        assert "the data has changed" in refused("eval", "run", "data/test.txt", "--cache")


def test_fine_tuning_holds_out_what_its_start_did():
    from jaxlm.runs.setup import Setup
    from tests.test_stored_runs import unpacked

    unpacked("193e00f/sentence_lm")
    shutil.copy("data/train.txt", "other.txt")
    keys = {"train.init_from": "run", "seed": 5, "data.holdout": 0.2}
    same, other = (
        Setup(jaxlm.get_config("sentence_lm", keys | {"data.train": f}))
        for f in ("data/train.txt", "other.txt")
    )
    assert same.plan().fingerprint == same.source.fingerprint
    assert (other.config.data.holdout_by, other.config.data.holdout_seed) == ("text", 0)
