"""Finding parallel text, keeping it aligned, and batching it."""

import datetime
import gzip
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError
from jaxlm.text.batching.sentences import PairBuckets, Sentences, Shaping
from jaxlm.text.datasets.builtin import builtin_pairs
from jaxlm.text.datasets.pairs import load_pairs, spelt_lines
from jaxlm.training.devices import host_rows

# They begin as labelled lines do.
PAIRS = [(f"{n % 3} ein hund {n}", f"{n % 3} a dog {n}") for n in range(12)]


def load(**keys):
    keys = {"valid": keys.get("train"), "min_count": 1} | keys
    return load_pairs(
        DataSettings.of(jaxlm.get_config("seq2seq", {f"data.{k}": v for k, v in keys.items()})),
        None,
    )


def spelt(pairs):
    return list(zip(*(map(" ".join, spelt_lines(side)) for side in pairs), strict=True))


@pytest.fixture
def files(tmp_path):
    for folder in ("files", "table"):
        (tmp_path / folder).mkdir()
    for split in ("train", "val"):
        (tmp_path / f"files/{split}.de.gz").write_bytes(
            gzip.compress("\r\n".join(a for a, _ in PAIRS).encode("utf-16"))
        )
        (tmp_path / f"files/{split}.en").write_text("".join(f"{b}\n" for _, b in PAIRS))
        (tmp_path / f"table/{split}.csv").write_text(
            "ID;EN;DE\n" + "".join(f"7;{b};{a}\n" for a, b in PAIRS)
        )
    (tmp_path / "pairs.txt").write_text("".join(f"{a}\t{b}\n" for a, b in PAIRS))
    return tmp_path


@pytest.mark.parametrize(
    "keys",
    [
        {"dir": "files", "source": "de", "target": "en"},
        {"dir": "table", "source": "de", "target": "en"},
        {"dir": "table", "text_column": "de,en"},
        {"train": "files/train", "source": "de", "target": ".en"},
        {"train": "files/train.de.gz", "source": "de", "target": "en"},
        {"train": "files/train.de.gz,files/train.en"},
        {"train": "pairs.txt"},
        {"train": PAIRS},
        {"train": pd.DataFrame([(1, b, a) for a, b in PAIRS], columns=["id", "Target", "Source"])},
    ],
    ids=lambda keys: str(keys)[:50],
)
def test_each_way_of_naming_pairs_gives_the_same_ones(keys, files):
    _, pairs, _ = load(**keys)
    assert spelt(pairs["train"]) == spelt(pairs["valid"]) == PAIRS


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dir": "files"}, "data.source=de"),
        ({"dir": "table"}, "two of 'ID', 'EN', 'DE'"),
        ({"dir": "files", "source": "fr", "target": "en"}, "such as train.fr"),
        ({"train": "files/train.en"}, "train.en, line 1: this is not a pair"),
        ({"train": "files/train", "source": "de", "target": "fr"}, "train.fr does not exist"),
        ({"train": "pairs.txt", "max_length": 2}, "12 over 2 tokens"),
    ],
)
def test_what_is_not_pairs_is_refused_with_the_fix(keys, message, files):
    with pytest.raises(UsageError, match=message):
        load(**keys)


def test_files_of_unequal_length_are_refused_with_both_counts(files):
    (files / "files/val.en").write_text("one\n\n")
    with pytest.raises(UsageError, match=r"val.de.gz has 12 lines and \S+val.en has 2;"):
        load(dir="files", source="de", target="en")


def test_an_empty_side_never_shifts_the_alignment_and_only_training_skips_pairs(tmp_path):
    rows = [
        ("", "a b"),
        ("x y", "c d"),
        ("y z", " "),
        ("", ""),
        ("z z z z", "e f"),
        ("x z", "g\u2028h"),
        ("z x", ""),
    ]
    for side, name in enumerate(("a.de", "a.en")):
        (tmp_path / name).write_text("".join(f"{row[side]}\n" for row in rows), encoding="utf-8")
    _, pairs, notes = load(train=tmp_path / "a", source="de", target="en", max_length=3)
    assert spelt(pairs["train"]) == [("x y", "c d"), ("x z", "g h")]
    assert spelt(pairs["valid"]) == [(a, " ".join(b.split())) for a, b in rows]
    assert notes[-1] == "Training pairs skipped: 4 with an empty side, 1 over 3 tokens."


def test_held_out_pairs_share_no_source_or_word_with_training():
    rows = [(f"s {n // 2}", f"t {n}") for n in range(80)]
    processors, pairs, _ = load(train=rows, valid=None, holdout=0.25)
    train, valid = spelt(pairs["train"]), spelt(pairs["valid"])
    assert sorted(train + valid) == sorted(rows) and 10 <= len(valid) <= 30
    assert not {a for a, _ in train} & {a for a, _ in valid}
    assert not {b[2:] for _, b in valid} & set(processors.target.vocabulary.tokens)


def test_a_side_of_single_words_is_read_as_characters():
    processors, _, _ = load(train=[("cat", "K AE T"), ("cut", "K AH T")])
    assert [processor.tokenizer.name for processor in processors] == ["characters", "whitespace"]
    assert [
        processors.target.vocabulary.tokens[i] for i in processors.target.vocabulary.specials
    ] == [*("<pad>", "<unk>", "<eos>", "<go>")]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=25),
    st.integers(1, 12),
    st.integers(1, 4),
    st.booleans(),
)
def test_each_pair_comes_once_an_epoch(lengths, batch_size, hosts, reverse):
    rows = [
        tuple(" ".join(f"{n}.{i}" for i in range(k)) for k in both)
        for n, both in enumerate([(2, 2), *lengths])
    ]
    rows = [row for row in rows if any(row)]
    _, pairs, _ = load(
        train=[(a or "x", b or "y") for a, b in rows], valid=rows, tokenizer="whitespace"
    )
    batches, found = (
        Sentences(PairBuckets(pairs["valid"], Shaping(batch_size, 6, 0.1, 3), reverse), (0, 1)),
        [],
    )
    source, target = (np.array(side.vocabulary.tokens) for side in pairs["valid"])
    for index, host in np.ndindex(len(batches.shapes), hosts):
        batch = batches.read(index, host_rows(batches.shapes[index, 0], hosts, host, hosts))
        for row in np.flatnonzero(batch["lengths"]):
            *a, end = source[batch["source"][row, : batch["source_lengths"][row]]]
            *b, _ = targets = target[batch["targets"][row, : batch["lengths"][row]]]
            assert [*target[batch["inputs"][row, : len(targets)]], end] == ["<go>", *targets]
            found.append((" ".join(a[:: -1 if reverse else 1]), " ".join(b)))
    assert Counter(found) == Counter(rows) and batches.tokens.sum() == pairs["valid"].target.size


def test_the_built_in_dates_are_right_and_none_comes_twice():
    pairs = [pair for split in builtin_pairs().values() for pair in split]
    assert len({iso for _, iso in pairs}) == len(pairs)
    for words, iso in pairs:
        date = datetime.date.fromisoformat(iso)
        assert str(date.year) in words and date.strftime("%b") in words


ENTRIES = [("read", "R IY1 D"), ("read", "R EH1 D"), ("#hash", "D IY1 R"), ("deed", "D IY1 D")]
LEXICONS = {
    "variants.tsv": ("", "{marked}\t{phones}"),
    "cmudict-0.7b": (";;; # CMUdict\n;;;\n", "{marked}  {phones}"),
    "cmudict.dict": ("", "{marked} {phones} # place, danish"),
    "comments.tsv": ("# Version 2\n", "{marked}\t{phones}"),
    "lexiconp.txt": ("", "{word} 1.0 {phones}"),
    "mfa.dict": ("", "{word}\t0.99\t0.12\t1.0\t1\t{phones}"),
    "mfa.tsv": ("", "{word}\t0.5\t{phones}"),
}


@pytest.mark.parametrize("name", LEXICONS)
def test_pronouncing_dictionaries(name, tmp_path):
    top, form = LEXICONS[name]
    marks = ["", "(2)", "", ""]
    lines = (
        form.format(word=word, marked=word + mark, phones=phones) + "\n"
        for (word, phones), mark in zip(ENTRIES, marks, strict=True)
    )
    (tmp_path / name).write_text(top + "".join(lines))
    _, pairs, _ = load(train=str(tmp_path / name), tokenizer="whitespace")
    assert spelt(pairs["train"]) == ENTRIES


def test_a_words_variants_are_held_out_together(tmp_path):
    lines = (f"w{n}{mark} A B{n % 3}\n" for n in range(60) for mark in ("", "(2)"))
    (tmp_path / "a.dict").write_text("".join(lines))
    _, pairs, _ = load(train=str(tmp_path / "a.dict"), valid=None, holdout=0.3)
    held = Counter(source for source, _ in spelt(pairs["valid"]))
    assert set(held.values()) == {2} and not held.keys() & dict(spelt(pairs["train"]))
