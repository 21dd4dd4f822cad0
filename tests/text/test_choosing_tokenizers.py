"""The tokenizer that `auto` means, and the refusal to train on tokens that are mostly unknown."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.runs.setup import Setup
from jaxlm.text.records.decoding import normalise
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.subwords import SentencePiece
from jaxlm.text.tokenizers.table import make_tokenizer
from tests.helpers import tiny

PROSE = ["“Good, good!” said Mr. Hale.", "It was good; she knew it.", "Was it 3.5 or 4,000?"]
SPLIT = ["mr. hale said good , good !", "n.v. and u.s. inc. rose", "it was <unk> ."]
CHINESE = ["今天我的订单还没送到，请帮我看看。", "我的iPhone被压坏了，谢谢。"]
JAPANESE = ["私は昨日東京でJAXを使いました。", "今日はいい天気ですね。"]
THAI = ["วันนี้อากาศดีมากฉันจะไปตลาด", "ฉันชอบกินข้าวผัดกับไข่ดาว ok"]
SEGMENTED = ["今天 我 的 订单 还 没 送到 ， 请 帮 我 看看 。", "我 的 箱子 丢 了 。"]


def chosen(task, lines, **keys):
    data = DataSettings.of(jaxlm.get_config(task)).replace(**keys)
    return make_tokenizer(data, Source(lines, data, "the text"))


@pytest.mark.parametrize(
    ("lines", "for_models", "for_classifiers", "for_vectors"),
    [
        (PROSE, "sentencepiece", "ulmfit", "basic_english"),
        (SPLIT, "whitespace", "ulmfit", "basic_english"),
        (["no marks at all", "as a recogniser writes"], "whitespace", "ulmfit", "basic_english"),
        ([["ready,", "tokens!"]], "whitespace", "ulmfit", "basic_english"),
        (["anna", "olivia", "zoë"], "characters", "ulmfit", "basic_english"),
        (SEGMENTED, "whitespace", "ulmfit", "basic_english"),
        (CHINESE, "characters", "ulmfit_unspaced", "sentencepiece"),
        (["退款", "快递丢了", "账单"], "characters", "ulmfit_unspaced", "sentencepiece"),
        (JAPANESE, "characters", "ulmfit_unspaced", "sentencepiece"),
        (THAI, "characters", "ulmfit_unspaced", "sentencepiece"),
        (SPLIT * 3 + CHINESE, "sentencepiece", "ulmfit_unspaced", "sentencepiece"),
    ],
)
def test_the_default_suits_the_text_and_the_task(lines, for_models, for_classifiers, for_vectors):
    wanted = dict.fromkeys(["awd", "sentence_lm", "seq2seq"], for_models)
    wanted |= {"classifier": for_classifiers, "cbow": for_vectors}
    assert {task: chosen(task, lines).name for task in wanted} == wanted


def test_settings_for_words_and_a_token_on_each_line_keep_words():
    assert chosen("awd", PROSE, min_count=3).name == "whitespace"
    assert chosen("awd", PROSE, vocabulary="words.txt").name == "whitespace"
    assert chosen("awd", PROSE, wants_words=True).name == "whitespace"
    assert chosen("awd", "the cat sees the dog . the dog sees it .".split()).name == "whitespace"  # noqa: SIM905


def test_a_classifier_splits_only_the_script_that_has_no_spaces():
    assert chosen("classifier", CHINESE)("我的iphone坏了") == ["xxbos", *"我的", "iphone", *"坏了"]


@pytest.fixture(scope="module")
def pieces():
    return SentencePiece.train("the text", [f"{line}\n" for line in PROSE], 100)


@given(
    text=st.text(
        st.sampled_from("good ﬁ①Ａ▁⁇\u200b") | st.characters(codec="utf-8", min_codepoint=1)
    )
)
def test_our_sentencepiece_model_loses_nothing(pieces, text):
    tokens = pieces(text)
    assert set(tokens) <= set(pieces.inventory())
    assert pieces.decode(tokens) == " ".join(normalise(text).split())


def chinese(count):
    chance = random.Random(0)
    return [
        "".join(chance.choices("今天我的订单还没送到请帮看", k=12)) + "。" for _ in range(count)
    ]


@pytest.mark.parametrize("task", ["awd", "sentence_lm", "cbow", "classifier", "seq2seq"])
def test_chinese_needs_no_key_and_the_log_says_what_was_chosen(task):
    lines = chinese(400)
    rows = {
        "classifier": [{"text": line, "label": "ab"["今" in line]} for line in lines],
        "seq2seq": [(line, line[::-1]) for line in lines],
    }
    notes = Setup(jaxlm.get_config(task, {"data.train": rows.get(task, lines)})).plan().notes
    assert any("script without spaces" in note for note in notes)
    assert any("Valid" in note and " 0.00% out of vocabulary" in note for note in notes)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {
                "data.train": chinese(400) + chinese(2),
                "data.valid": chinese(500)[400:],
                "data.tokenizer": "whitespace",
            },
            "its script has no spaces",
        ),
        ({"data.valid": ["der hund sieht die katze"]}, "the training text lacks them"),
        ({"data.max_vocab": 1}, "cut too short"),
        ({"data.vocabulary": "tokens.txt"}, "for other text"),
    ],
)
def test_training_stops_if_most_tokens_would_be_unknown(keys, cause, tmp_path):
    (tmp_path / "tokens.txt").write_text("<unk>\n</s>\nhund\nkatze\n")
    lines = ["a cat sees the dog", "one dog sees my cat"] * 9
    config = jaxlm.get_config("sentence_lm", {"data.train": lines, "data.valid": lines} | keys)
    with pytest.raises(jaxlm.UsageError, match=f"% of the tokens .* would be unknown: .*{cause}"):
        jaxlm.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_translator_tries_lower_case_and_names_letters_that_it_never_saw(
    corpus, tmp_path, cli, caplog
):
    chance = random.Random(0)
    words = ["".join(chance.choices("paris", k=5)) for _ in range(60)]
    config = tiny("seq2seq", corpus, train__max_steps=2)
    config.data.dir = config.data.source = config.data.target = None
    config.data.train = [(word, " ".join(word.upper())) for word in words]
    jaxlm.train(config, tmp_path / "run")
    _, out, _ = cli("translate", tmp_path / "run", "--json", stdin="paris\nParis\nPARIS\nParış\n")
    lower, capital, upper, foreign = map(json.loads, out.splitlines())
    assert lower == capital == upper and lower["unseen_letters"] == []
    assert foreign["unseen_letters"] == ["ı", "ş"]
    log = caplog.text
    assert "line 4 has letters that the model never saw: 'ı', 'ş'" in log and "line 2" not in log
