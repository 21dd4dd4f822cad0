"""Files that the real tools write: spaCy, pandas, Hugging Face's libraries and SentencePiece."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.speech.alphabet import Alphabet, readable
from jaxlm.text.corpus.vocabulary import read_labels, read_token_list
from jaxlm.text.datasets.documents import load_documents
from tests.helpers import records, sentences

TEXTS = ["my invoice is wrong", "the box came late", "late and wrong", "thank you"]


def classes_of(path, valid=None, **more):
    """Each labelled row's, as a classifier learns them."""
    keys = {
        "data.train": path,
        "data.valid": valid or [{"text": "other", "cats": "late"}],
        "data.min_count": 1,
    } | more
    splits = load_documents(DataSettings.of(jaxlm.get_config("classifier", keys)), None, True, None)
    names, classes = splits.documents["train"].classes(splits.labels)
    return ["+".join(sorted(names[number] for number in row)) for row in classes]


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet", "map.parquet"])
@pytest.mark.parametrize(
    ("scores", "wanted"),
    [
        (
            {"billing": [1.0, 0.0, 0.2, 1.0], "late": [0.0, 1.0, 0.8, 0.0]},
            ["billing", "late", "late", "billing"],
        ),
        (
            {"billing": [True, False, True, False], "late": [False, True, True, False]},
            ["billing", "late", "billing+late", ""],
        ),
        ({"spam": [1, 0, 0, 1]}, ["spam", "not spam", "not spam", "spam"]),
    ],
)
def test_spacys_categories(scores, wanted, ending, tmp_path):
    docs = list(pytest.importorskip("spacy").blank("xx").pipe(TEXTS))
    for number, doc in enumerate(docs):
        doc.cats = {name: values[number] for name, values in scores.items()}
    frame = pd.DataFrame([doc.to_json() for doc in docs])
    path = tmp_path / f"a.{ending}"
    if ending == "jsonl":
        path.write_text("".join(json.dumps(doc.to_json()) + "\n" for doc in docs))
    elif ending == "map.parquet":
        cats = [{name: float(x) for name, x in doc.cats.items()} for doc in docs]
        pq.write_table(
            pa.table({"text": TEXTS, "cats": pa.array(cats, pa.map_(pa.string(), pa.float64()))}),
            path,
        )
    else:
        getattr(frame[["text", "cats"]], f"to_{ending}")(path)
    assert classes_of(path) == wanted


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("kind", [int, float, bool])
def test_a_list_of_zeros_and_ones_is_a_row_of_a_matrix(kind, ending, tmp_path):
    rows = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 1], [0, 0, 0]], kind).tolist()
    frame, path = pd.DataFrame({"text": TEXTS, "label": rows}), tmp_path / f"a.{ending}"
    if ending == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{ending}")(path)
    assert classes_of(path, valid=[{"text": "other", "label": rows[0]}]) == ["1", "2", "0+2", ""]


def test_a_matrix_of_several_targets_is_refused_unless_its_rows_can_be_lists_and_are_said_to_be():
    def classes(rows, **keys):
        table = [{"text": text, "label": row} for text, row in zip(TEXTS, rows, strict=False)]
        return classes_of(table, [{"text": "other", "label": [0]}], **keys)

    several = {"data.multiple_labels": True}
    assert classes([[0, 2], [1, 2]], **several) == ["0+2", "1+2"]
    for rows, keys in ([[0, 2], [1, 2]], {}), ([[0, 2], [1, 1]], several), ([[0.5, 0.25]], several):
        with pytest.raises(jaxlm.UsageError, match="a matrix of several targets"):
            classes(rows, **keys)


@pytest.mark.parametrize("label", [{"id": 3, "name": "late"}, [{"label": 3}], [[0, 4, "ORG"]]])
def test_another_nested_label_is_refused(label):
    with pytest.raises(jaxlm.UsageError, match="row 1: the label is a nested object"):
        records([{"text": "a", "label": label}], label_column="label")


def test_hugging_faces_class_names(tmp_path):
    datasets = pytest.importorskip("datasets")
    named = datasets.ClassLabel(names=["billing", "late"])
    cases = [
        (named, [0, 1, -1, None], [("billing",), ("late",), ("",), ("",)]),
        (
            datasets.List(named),
            [[0], [1], [1, 0], []],
            [("billing",), ("late",), ("late", "billing"), ()],
        ),
    ]
    for feature, numbers, wanted in cases:
        features = datasets.Features({"text": datasets.Value("string"), "label": feature})
        table = datasets.Dataset.from_dict({"text": TEXTS, "label": numbers}, features)
        table.to_parquet(tmp_path / "a.parquet")
        for given in table, tmp_path / "a.parquet":
            assert [record.labels for record in records(given, label_column="label")] == wanted


def written(labels, path, width, blank):
    """What a model of this width writes, if it gives these labels with a blank after each."""
    frames = np.eye(width)[[column for label in path for column in (label, blank, blank)]]
    alphabet = Alphabet.of(labels, "the labels", frames)
    assert alphabet.width == width and blank in alphabet.silent
    spelt = dict(zip(alphabet.columns, alphabet.spellings, strict=True))
    return readable("".join(spelt.get(label, "") for label in path)).strip()


def test_transformers_ctc_vocabulary_with_and_without_its_added_tokens(tmp_path):
    transformers = pytest.importorskip("transformers")
    letters = {label: number for number, label in enumerate([*"|aceht", "[UNK]", "[PAD]"])}
    (tmp_path / "vocab.json").write_text(json.dumps(letters))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        tmp_path / "vocab.json", unk_token="[UNK]", pad_token="[PAD]"
    )
    tokenizer.save_pretrained(tmp_path / "saved")
    path = tokenizer("the cat").input_ids
    for width in len(tokenizer), tokenizer.vocab_size:
        assert written(read_labels(tmp_path / "saved/vocab.json"), path, width, 7) == "the cat"
    (tmp_path / "saved/added_tokens.json").unlink(missing_ok=True)
    assert len(read_labels(tmp_path / "saved/vocab.json")) == len(tokenizer) == 10


def test_sentencepieces_bytes_and_marks_with_the_blank_unlisted():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(99, 0, nouns=["cat"])),
        model_writer=model,
        vocab_size=290,
        hard_vocab_limit=False,
        byte_fallback=True,
        user_defined_symbols=["##x", "|"],
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    labels = [pieces.id_to_piece(number) for number in range(len(pieces))]
    text = "the café|cat sees 猫 ##x"
    path = np.array(pieces.encode(text))
    assert written(labels, path, len(labels) + 1, len(labels)) == text
    assert written(labels, path + 1, len(labels) + 1, 0) == text


def test_other_spellings_of_the_blank_and_the_space(tmp_path):
    assert written([*"-|AB"], [2, 1, 3], 4, 0) == written([*"_ AB"], [2, 1, 3], 4, 0) == "A B"
    assert written(["[PAD]", "|", "a", "##b"], [2, 3, 1], 4, 0) == "ab |"
    for text in "<blk> 0\n  1\n<eos> 2\n", "<blk> 0\n 1\n<eos> 2\n", "<blk>\n \n<eos>\n":
        (tmp_path / "tokens.txt").write_text(text)
        assert read_labels(tmp_path / "tokens.txt") == ["<blk>", " ", "<eos>"]
        assert read_token_list(str(tmp_path / "tokens.txt")).encode(["<space>"]) == [1]
