"""Tokenizers, vocabularies and token lists."""

import re
import unicodedata

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from jaxlm import UsageError
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary, read_token_list
from jaxlm.text.datasets.splits import load_splits
from jaxlm.text.tokenizers.rules import (
    BasicEnglish,
    Characters,
    Letters,
    Ulmfit,
    as_spoken,
    in_case,
)
from tests.helpers import corpus_of, data_config, sentences, tokens_of


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens", "decoded"),
    [
        (Characters(), " ne\u0301  <unk>", "n é <space> <unk>", "né <unk>"),
        (Letters(), "né 한", "n e \u0301 <space> \u1112 \u1161 \u11ab", "né 한"),
        (
            BasicEnglish(),
            'It\'s "Good" (very):<br />yes!',
            "it ' s good ( very ) yes !",
            "it's good (very) yes!",
        ),
        (
            Ulmfit(),
            "I don't LIKE Rome's 3.5",
            "xxbos i do n't xxup like xxmaj rome 's 3.5",
            "i don't LIKE Rome's 3.5",
        ),
        (
            Ulmfit(),
            "sooo no no no bad!!!!",
            "xxbos s xxrep 3 o xxwrep 3 no bad xxrep 4 !",
            "sooo no no no bad!!!!",
        ),
        (
            Ulmfit(),
            "you &amp; me<br />it#39;s a/b <unk>",
            "xxbos you & me it 's a / b <unk>",
            "you & me it's a / b <unk>",
        ),
    ],
)
def test_rules_and_readable_decoding(tokenizer, text, tokens, decoded):
    assert tokenizer(text) == tokens.split() and tokenizer.decode(tokens.split()) == decoded


def test_sentencepiece_is_trained_kept_and_can_be_the_users_own(tmp_path):
    data = data_config(train=sentences(200, 0), tokenizer="sentencepiece", pieces=30)
    processor, corpora = load_splits(data)
    pieces = processor.tokenizer("the horse  hears a café")
    assert len(pieces) > 5 and processor.tokenizer.decode(pieces) == "the horse hears a café"
    assert processor.vocabulary.unknown not in processor.vocabulary.encode(pieces)
    assert processor.vocabulary.unknown not in processor.vocabulary.encode(processor.tokenizer("Z"))
    processor.save(tmp_path)
    assert TextProcessor.load(tmp_path).tokenizer("the horse hears a cafe\u0301") == pieces
    data = data.replace(tokenizer=str(tmp_path / "tokenizer.model"))
    assert tokens_of(load_splits(data)[1]["train"]) == tokens_of(corpora["train"])


def test_the_vocabulary_is_by_count_then_spelling_within_its_limits():
    tokens, counts = ["b", "<unk>", "rare", "c", "a"], [3, 9, 1, 5, 3]
    assert Vocabulary.build(tokens, counts).tokens == [
        "<pad>",
        "<unk>",
        "<eos>",
        "c",
        "a",
        "b",
        "rare",
    ]
    assert Vocabulary.build(tokens, counts, min_count=2).tokens[3:] == ["c", "a", "b"]
    assert Vocabulary.build(tokens, counts, max_size=2).tokens[3:] == ["c", "a"]


def test_only_training_text_makes_the_vocabulary_and_each_split_reports_its_unknowns():
    processor, corpora = load_splits(
        data_config(train=["a a b"], valid=["a new new"], test=["a"], min_count=None)
    )
    assert processor.vocabulary.tokens[3:] == ["a"] and processor.valid_unknown == 0.5
    report = corpora["valid"].report("Valid")
    assert (report, report.examples) == (
        "Valid (data.valid): 1 lines, 4 tokens; 50.00% out of vocabulary.",
        "'new'",
    )
    assert "b" in corpus_of(["a a b <unk>"], min_count=None).vocabulary.tokens


@pytest.mark.parametrize(
    ("content", "size", "start", "end", "unknown", "reserved"),
    [
        ("<blank>\n<unk>\na\n<sos/eos>\n", 4, 3, 3, 1, [0]),
        ("<blk> 0\r\n<sos/eos> 1\r\n<unk> 3\r\na 2\r\n", 4, 1, 1, 3, [0]),
        ("<eps> 0\n<UNK> 1\na 2\n#0 3\n<s> 4\n</s> 5\n", 6, 4, 5, 1, [0, 3, 4]),
        ("a\t2\n<eos>\t1\n", 3, 1, 1, None, [0]),
    ],
)
def test_a_token_list_is_used_exactly(content, size, start, end, unknown, reserved, tmp_path):
    (tmp_path / "tokens.txt").write_bytes(content.encode())
    found = read_token_list(str(tmp_path / "tokens.txt"))
    assert (len(found), found.start, found.end, found.unknown, found.reserved) == (
        size,
        start,
        end,
        unknown,
        reserved,
    )
    assert found.encode(["a"]).tolist() == [2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\n<unk>\n", "no end symbol"),
        ("a 0\n<eos> 0\n", "line 2: this token or id is already on line 1"),
        ("a\n\n<eos>\n", "line 2: expected one token"),
        ("a 99999\n<eos> 5\n", "must be ids"),
        ("a\n<eos>\n", "line 2: 'b' is not in the token list"),
    ],
)
def test_a_token_list_that_cannot_work_is_refused(content, message, tmp_path):
    (tmp_path / "tokens.txt").write_text(content)
    with pytest.raises(UsageError, match=message):
        corpus_of(["a", "a b"], vocabulary=tmp_path / "tokens.txt")


@given(st.text(st.sampled_from("aZ9 '’ʼ—“é\u00adЖ.<$_\t\n\udc80") | st.characters()))
def test_spoken_text_follows_its_rule_character_by_character(text):
    assume("<unk>" not in text.lower() and "<eos>" not in text.lower())

    def spoken(character):
        if character in "'’ʼ":
            return "'"
        return " " if unicodedata.category(character)[0] in "PS" else character.strip("\u00ad")

    plain = "".join(map(spoken, text))
    inside_words = re.sub(r"(?<![^\s'])'|'(?![^\s'])", " ", plain)
    assert as_spoken(text) == in_case(inside_words, "lower")
