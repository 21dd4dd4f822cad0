"""Every text has an honest probability: unknown tokens are spelt out, and paid for by the byte."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.text.corpus.spelling import Speller
from tests.helpers import PLAIN_LM, assert_close, tiny
from tests.tasks.test_teacher import keys  # noqa: F401

WORDS = ["the", "then", "cat", "cats", "sat", "that", "hat", "a"]
LINES = ["the cat sees zyzzyva", "", "  Zoë  sees 猫 😀 ", "the <unk> sees <pad>", "it"]


def kneser_ney(words, text):
    """The definition, by counting afresh for each character."""

    def grams(length):
        framed = ["\n\n\n" + word + "\n" for word in words]
        longest = [one[at : at + 4] for one in framed for at in range(len(one) - 3)]
        return longest if length == 4 else [gram[1:] for gram in set(grams(length + 1))]

    def probability(gram):
        if len(gram) == 1:
            size = {1: 128, 2: 1920, 3: 63488, 4: 2**20}[len(gram.encode())]
            lower = 1 / 4 / size
        else:
            lower = probability(gram[1:])
        seen = [other for other in grams(len(gram)) if other[:-1] == gram[:-1]]
        if not seen:
            return lower
        cut = 0.75 if len(gram) > 1 else 0.1
        return (max(seen.count(gram) - cut, 0) + cut * len(set(seen)) * lower) / len(seen)

    framed = "\n\n\n" + text + "\n"
    return math.prod(probability(framed[at : at + 4]) for at in range(len(text) + 1))


@given(
    st.text(
        st.sampled_from("thecas") | st.characters(codec="utf-8", min_codepoint=33),
        min_size=1,
        max_size=6,
    )
)
def test_a_spelling_has_kneser_neys_probability_given_that_it_is_not_known(text):
    remaining = 1 - sum(kneser_ney(WORDS, word) for word in ["", *WORDS])
    wanted = math.log(kneser_ney(WORDS, text) / remaining)
    speller = Speller(WORDS)
    assert speller.log_prob(text) == pytest.approx(min(wanted, 0))
    assert speller.log_prob(text, is_whole=False) >= speller.log_prob(text)


def test_the_next_character_has_a_distribution_over_all_of_unicode():
    speller = Speller(WORDS)
    firsts = {0x80: 0x800, 0x800: 0x10000, 0x10000: 0x110000}
    for history in ("\n\n\n", "\nth", "zzz"):
        each = [math.exp(speller._interpolated(history + chr(code))) for code in range(128)]
        rest = [
            math.exp(speller._interpolated(history + chr(a))) * (b - a) for a, b in firsts.items()
        ]
        assert math.fsum(each + rest) == pytest.approx(1)


def test_the_lines_of_a_tiny_alphabet_have_probabilities_that_come_close_to_one(corpus, tmp_path):
    random = np.random.default_rng(0)
    lines = [
        " ".join(
            "".join(random.choice(["a", "b"], min(random.geometric(0.45), 6))) for _ in range(count)
        )
        for count in random.choice([1, 2], 3000, p=[0.9, 0.1])
    ]
    settings = PLAIN_LM | dict(
        data__train=lines,
        data__valid=lines[:100],
        data__max_vocab=12,
        train__epochs=6,
        data__tokenizer="whitespace",
    )
    config = tiny("sentence_lm", corpus, **settings)
    config.data.dir = None
    jaxlm.train(config, tmp_path)
    every = ("".join(letters) for n in range(10) for letters in itertools.product("ab ", repeat=n))
    scores = jaxlm.load(tmp_path).score(sorted({" ".join(line.split()) for line in every}))
    total = sum(math.exp(line.log_prob) for line in scores)
    unspelt = sum(math.exp(line.log_prob - line.spelling) for line in scores)
    spelt_out = sum(math.exp(line.log_prob) for line in scores if line.unknown)
    assert 0.93 < total <= 1 and spelt_out > 0.09 and unspelt > 10


@pytest.mark.parametrize("task", ["awd", "sentence_lm"])
def test_only_unknown_tokens_pay_and_a_literal_unk_does_not(task, trained, cli, tmp_path):
    model = jaxlm.load(trained(task))
    junk, literal = model.score(["the zyzzyva sees", "the <unk> sees"])
    assert literal.spelling == 0 and junk.spelling < -20
    assert_close(junk.log_probs - literal.log_probs, [0, junk.spelling, 0, 0], 1e-5)
    assert junk.words()[1].bits == pytest.approx(junk.bits[1])
    row = json.loads(cli("score", trained(task), "--json", stdin="the zyzzyva sees\n")[1])
    assert row["spelling"] == pytest.approx(junk.spelling)
    assert row["bits_per_byte"] == pytest.approx(-junk.log_prob / math.log(2) / 17, 1e-5)
    model.export(tmp_path / "out", "portable")
    assert jaxlm.load(tmp_path / "out").score(junk.text).log_prob == pytest.approx(
        junk.log_prob, 1e-5
    )


@pytest.mark.parametrize("setting", ["whitespace", "characters", "sentencepiece", "speech", "hub"])
def test_evals_bits_per_byte_are_the_scores_bits_over_the_bytes(setting, trained, request):
    settings = {"data__tokenizer": setting}
    typed = ["the cat sees zyzzyva", "", "Zoë sees 猫 😀", "the <unk> sees <pad>", "it"]
    if setting == "speech":
        settings = {"data__normalize": "speech"}
        typed = ["the cat sees zyzzyva", "", "zoë sees 猫", "the <unk> sees pad", "it"]
    elif setting == "hub":
        settings = {
            "data__tokenizer": request.getfixturevalue("keys")["train__teacher"] + "/tokenizer.json"
        }
    run = trained("sentence_lm", **settings)
    model = jaxlm.load(run)
    scores = model.score(LINES)
    found = model.eval(LINES)
    size = len("".join(f"{line}\n" for line in typed).encode())
    bits = sum(line.bits.sum() for line in scores)
    assert found["bits_per_byte"] == pytest.approx(bits / size, 1e-5)
    assert scores[2].bits_per_byte == pytest.approx(
        scores[2].bits.sum() / (len(typed[2].encode()) + 1)
    )
    assert (scores[2].spelling < 0) == (setting != "sentencepiece")
    unspelt = sum(line.log_prob - line.spelling for line in scores)
    assert found["loss"] == pytest.approx(-unspelt / found["tokens"], 1e-5)
    assert found["unknown_share"] == sum(line.unknown for line in scores) / found["tokens"]
    result = json.loads((run / "result.json").read_text())
    assert result["test"]["bits_per_byte"] == pytest.approx(model.eval()["bits_per_byte"], 1e-5)


def test_the_report_ranks_runs_by_bits_per_byte(trained, cli, tmp_path):
    runs = [trained("sentence_lm", data__tokenizer=name) for name in ("characters", "whitespace")]
    bits = {
        str(run): json.loads((run / "result.json").read_text())["valid"]["bits_per_byte"]
        for run in runs
    }
    for given_order in (runs, runs[::-1]):
        assert cli("report", *given_order, f"--out={tmp_path}/page.html")[0] == 0
        page = (tmp_path / "page.html").read_text().partition("<h2>Results")[2]
        assert sorted(bits, key=page.index) == sorted(bits, key=bits.get)
