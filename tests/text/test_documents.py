import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.text.batching.sentences import DocumentBuckets, Sentences, Shaping
from jaxlm.text.datasets.documents import Row, hold_out, load_documents
from tests.helpers import SHARED, data_config, needs_shared, texts, tokens_of


def load(train, **keys):
    keys = {"train": train, "min_count": 1, "tokenizer": "whitespace", **keys}
    return load_documents(
        DataSettings.of(jaxlm.get_config("classifier", {f"data.{k}": v for k, v in keys.items()})),
        None,
        False,
    )


def table(labels, start=0):
    return [
        {"text": f"text w{start + index}", "label": label} for index, label in enumerate(labels)
    ]


def labels_of(splits, split="train"):
    return [row.labels for row in splits.documents[split].rows]


@given(
    st.lists(st.tuples(st.integers(0, 150), st.sampled_from("aaabbc")), min_size=40, max_size=200),
    st.integers(0, 9),
)
def test_the_hold_out_keeps_duplicates_together_and_every_class_in_training(items, seed):
    items += [(200 + index, "d") for index in range(10)]
    keys = [str(text).encode() for text, _ in items]
    held = hold_out(
        [Row("", "", (label,), text) for text, label in items],
        keys,
        data_config(holdout=0.2).replace(seed=seed),
    )
    assert not {key for key, h in zip(keys, held, strict=True) if h} & {
        k for k, h in zip(keys, held, strict=True) if not h
    }
    assert 1 <= held[-10:].sum() <= 3


def test_the_hold_out_is_stratified():
    splits = load(table(["a"] * 200 + ["b"] * 50 + ["c"] * 10 + ["d"]))
    assert Counter(labels_of(splits, "valid")) == {("a",): 20, ("b",): 5, ("c",): 1}
    assert splits.labels.names == ["a", "b", "c", "d"]


def test_no_stage_trains_on_a_held_out_text_and_the_language_model_gets_the_unlabelled_ones():
    train = table(["a", "b"] * 20 + ["", None])
    test = [*table(["a"], start=3), *table(["b"], start=99)]
    splits = load(
        train, test=test, unlabelled=["extra words", "text w99", *(row["text"] for row in train)]
    )
    learnt = set(tokens_of(splits.text))
    held = {
        row.excerpt.split()[1]
        for split in ("valid", "test")
        for row in splits.documents[split].rows
    }
    assert {"w3", "w99"} < held and not held & (learnt | set(splits.processor.vocabulary.tokens))
    assert learnt - set(tokens_of(splits.documents["train"].corpus)) == {
        "w40",
        "w41",
        "extra",
        "words",
    }


@pytest.mark.parametrize(
    ("cells", "keys", "wanted"),
    [
        (["007", "NA", "1.0", "1"], {}, [("007",), ("NA",), ("1.0",), ("1",)]),
        (
            ["Billing, refunds", "Billing, fees", "Other"],
            {},
            [("Billing, refunds",), ("Billing, fees",), ("Other",)],
        ),
        (["a", "b", "a; b"], {}, [("a",), ("b",), ("a", "b")]),
        (["a", "b", "a,b"], {"multiple_labels": False}, [("a",), ("b",), ("a,b",)]),
        (["a b", "c"], {"label_delimiter": " "}, [("a", "b"), ("c",)]),
        ([["a", "b"], ["c"]], {}, [("a", "b"), ("c",)]),
    ],
)
def test_labels_keep_their_spelling_and_mixtures_are_split(cells, keys, wanted):
    assert labels_of(load(table(cells), valid=table(cells[:1], start=50), **keys)) == wanted


def test_a_column_for_each_class_and_several_text_columns(tmp_path):
    (tmp_path / "a.csv").write_text(
        "title,body,Rude,spam\nhi,there,1,0\nbuy,now,TRUE,1\nok,then,0,0\nno,label,,\n"
    )
    (tmp_path / "b.csv").write_text("spam,body,Rude,title\n1,b,0,a\n")
    keys = {
        "valid": tmp_path / "b.csv",
        "text_column": "title,body",
        "label_column": "rude,spam",
        "mark_fields": True,
    }
    splits = load(tmp_path / "a.csv", **keys)
    assert labels_of(splits) + labels_of(splits, "valid") == [
        ("Rude",),
        ("Rude", "spam"),
        (),
        ("spam",),
    ]
    assert tokens_of(splits.text)[:7] == ["xxfld", "1", "hi", "xxfld", "2", "there", "<eos>"]
    with pytest.raises(jaxlm.UsageError, match="line 2: 'there' is not 0 or 1"):
        load(tmp_path / "a.csv", label_column="body,spam", text_column="title")


def test_labels_that_are_typed_differently_are_one_class_unless_they_are_single_letters():
    splits = load(
        table(["BILL.", "Bill", "Bill", "post", "a", "A"]),
        valid=table(["POST", "ｂｉｌｌ"], start=9),
    )
    assert splits.labels.names == ["Bill", "A", "a", "post"] and splits.labels.counts == [
        3,
        1,
        1,
        1,
    ]
    assert splits.documents["valid"].classes(splits.labels)[1] == [[3], [0]]
    assert "'BILL.' as 'Bill'" in splits.notes[-2] and splits.notes[-1].startswith(
        "Warning: 'A' and 'a' are separate"
    )


@pytest.mark.parametrize("form", ["folder", "zip", "inside a zip"])
def test_no_class_is_lost_for_its_name_and_no_tools_folder_is_one(form, tmp_path):
    classes = {
        ".NET": "a.txt",
        ".htaccess": "a.txt",
        "LICENSE": "one/LICENSE",
        "README": "a.txt",
        "C~": "a.txt",
    }
    classes |= {"Java": "a.txt", "Python": "a.txt"}
    others = [
        ".git/a.txt",
        ".ipynb_checkpoints/a.txt",
        "__MACOSX/a.txt",
        ".mine/settings.toml",
        "README.md",
    ]
    others += ["Java/README.md", "Java/.ipynb_checkpoints/a.txt", ".NET/.DS_Store"]
    for number, name in enumerate([*(f"{name}/{file}" for name, file in classes.items()), *others]):
        (path := tmp_path / "classes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"text w{number}")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "classes")
    place = {"folder": tmp_path / "classes", "zip": archive, "inside a zip": f"{archive}/classes"}[
        form
    ]
    labels = load(place, valid=table(["Java"], start=99)).labels
    assert sorted(labels.names) == sorted(classes) and set(labels.counts) == {1}
    assert texts(place) == ["text w5", "text w6"]  # A language model reads nothing that is hidden.


def test_a_folder_for_each_class(tmp_path):
    for number, folder in enumerate(["Pos"] * 6 + ["neg"] * 6 + ["unsup", ""]):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{number}.txt").write_text(f"two\nlines w{number}\n")
    splits = load(tmp_path)
    assert (
        splits.labels.names == ["Pos", "neg"]
        and splits.text.lines == 11
        and "w13" not in tokens_of(splits.text)
    )


def test_a_test_table_may_lack_the_label_column():
    splits = load(table("ab" * 9), test=[{"text": "new", "source": source} for source in "xxyy"])
    assert list(splits.documents) == ["train", "valid"] and any(
        "no labels" in note for note in splits.notes
    )


@settings(max_examples=15)
@given(
    st.lists(st.integers(1, 30), min_size=2, max_size=25),
    st.integers(1, 6),
    st.integers(1, 20),
    st.booleans(),
)
def test_each_document_is_read_once_and_whole(lengths, batch_size, positions, backwards):
    rows = [
        {"text": [f"{i}_{j}" for j in range(n)], "label": "ab"[i % 2]}
        for i, n in enumerate(lengths)
    ]
    splits, seen = load(rows, valid=table("a")), []
    buckets = DocumentBuckets(
        splits.documents["train"],
        splits.labels,
        Shaping(batch_size, 8, 0.3, 5),
        positions,
        backwards,
    )
    batches = Sentences(buckets, (0, 0))
    for index, (count, _) in enumerate(batches.shapes):
        batch = batches.read(index, range(count))
        for row in np.flatnonzero(batch["lengths"]):
            ids = [
                *batch["prefix"][row, : batch["prefix_lengths"][row]],
                *batch["ids"][row, : batch["lengths"][row]],
            ]
            seen.append(line := batch["lines"][row])
            assert splits.processor.tokens(ids) == [
                *rows[line]["text"][:: -1 if backwards else 1],
                "<eos>",
            ]
            assert (
                batch["lengths"][row] == min(len(ids), positions)
                and batch["targets"][row].argmax() == line % 2
            )
    assert sorted(seen) == list(range(len(rows)))


@needs_shared
@pytest.mark.parametrize(
    ("name", "classes", "multiple", "tests"), [("sst2", 2, False, 1821), ("trec", 50, False, 500)]
)
def test_the_public_sets_need_no_settings(name, classes, multiple, tests):
    splits = load(None, dir=SHARED / name)
    assert (len(splits.labels.names), splits.labels.multiple, len(labels_of(splits, "test"))) == (
        classes,
        multiple,
        tests,
    )


@needs_shared
def test_goemotions_has_its_label_column_and_delimiter_found():
    labels = load(SHARED / "goemotions/dev.tsv").labels
    assert (len(labels.names), labels.multiple, labels.label_columns) == (28, True, ["1"])
