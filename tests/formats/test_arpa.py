import gzip
import json
import math
import random
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.speech.arpa import Arpa
from jaxlm.text.records.decoding import normalise, read_lines
from tests.helpers import assert_close, sentences
from tests.reference.ctc import backed_off

LINES = [*sentences(8, 5), "", "the gnu sees the the it"]


def made_up():
    """A trigram model of the corpus's grammar, with random numbers."""
    chance, framed = random.Random(0), [["<s>", *line.split(), "</s>"] for line in sentences(12, 0)]
    found = {
        tuple(line[at : at + n])
        for line in framed
        for n in (1, 2, 3)
        for at in range(len(line) - n + 1)
    }
    numbers = [round(-chance.uniform(0.1, 1.5), 3) for _ in range(2 * len(found) + 2)]
    return {g: (numbers.pop(), numbers.pop() * (len(g) < 3)) for g in sorted({*found, ("<unk>",)})}


def as_text(ngrams):
    orders = [
        [(words, *n) for words, n in ngrams.items() if len(words) == length] for length in (1, 2, 3)
    ]
    lines = ["\\data\\", *(f"ngram {n}={len(some)}" for n, some in enumerate(orders, 1))]
    for n, some in enumerate(orders, 1):
        lines += [
            "",
            f"\\{n}-grams:",
            *(f"{p}\t{' '.join(words)}" + f"\t{b}" * (b != 0) for words, p, b in some),
        ]
    return "\n".join([*lines, "", "\\end\\", ""])


NGRAMS = made_up()
TEXT = as_text(NGRAMS)


def expected(line):
    words = ["<s>", *(word if (word,) in NGRAMS else "<unk>" for word in line.split()), "</s>"]
    return [
        backed_off(NGRAMS, tuple(words[max(at - 2, 0) : at + 1])) * math.log(10)
        for at in range(1, len(words))
    ]


def scores(text):
    model = Arpa("lm.arpa", text.split("\n"))
    return model.log_probs([model.ids(line.split()) for line in LINES])


def with_second_end(text):
    more = text.replace(
        f"1={sum(len(g) == 1 for g in NGRAMS)}", f"1={sum(len(g) == 1 for g in NGRAMS) + 1}"
    )
    return more.replace("\n\n\\2-grams:", "\n-inf\t</s>\n\n\\2-grams:")


VARIANTS = {
    "clean": TEXT,
    "spaces": "Written by a toolkit\n\n" + TEXT.replace("\t", "  ").replace("=", "=   "),
    "capitals": TEXT.upper()
    .replace("NGRAM", "ngram")
    .replace("-GRAMS", "-grams")
    .replace("END", "end"),
    "minus infinity": as_text(NGRAMS | {("<s>",): (-math.inf, NGRAMS["<s>",][1])}),
    "second end": with_second_end(TEXT),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_way_of_writing_a_model_gives_the_reference_scores(name):
    assert_close(scores(VARIANTS[name]), np.concatenate([expected(line) for line in LINES]))


@pytest.mark.parametrize("word", ["a\fb", "\f", "\vb"])
def test_a_word_may_hold_a_form_feed(word, tmp_path):
    unigrams = f"-1\t<s>\t-0.5\n-1\t</s>\n-2\t{word}\n"
    text = f"\\data\\\nngram 1=3\nngram 2=1\n\\1-grams:\n{unigrams}"
    (tmp_path / "lm.arpa").write_text(f"{text}\\2-grams:\n-0.25\t<s>  {word}\n\\end\\\n")
    model = Arpa("lm.arpa", read_lines(tmp_path / "lm.arpa", marks=True))
    assert model.words == ["<s>", "</s>", word]
    assert_close(model.log_probs([model.ids([word])]), np.log(10) * np.array([-0.25, -1]))


def test_scores_equal_kenlms(tmp_path):
    kenlm = pytest.importorskip("kenlm")
    without_unknown = as_text(
        {words: numbers for words, numbers in NGRAMS.items() if words != ("<unk>",)}
    )
    for text in TEXT, without_unknown:
        (tmp_path / "lm.arpa").write_text(text, encoding="utf-8")
        peer = kenlm.Model(str(tmp_path / "lm.arpa"))
        assert_close(
            scores(text),
            np.log(10) * np.array([p for line in LINES for p, *_ in peer.full_scores(line)]),
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[: len(TEXT) // 2], "is cut short"),
        (TEXT.replace("\\end\\", ""), "is cut short"),
        ("the cat sees it", "does not begin as an ARPA file"),
        (TEXT.replace("ngram 2=", "ngram 2=1"), "is cut short"),
        (
            TEXT.replace("-", "nan-", 2).replace("1nan-", "1-"),
            "line 7: has a number that is no log-probability",
        ),
        (TEXT.replace("\t</s>\t", "\t</s> a b\t", 1), "line 7: expected a probability, 1 words"),
        (TEXT.replace("<s> a\t", "<s> gnu\t"), r"line \d+: has a word that the 1-grams lack"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_refused(text, message):
    with pytest.raises(jaxlm.UsageError, match=message):
        scores(text)


@pytest.mark.parametrize("task", ["awd", "sentence_lm"])
def test_eval_and_score_mix_linearly_and_rescore_takes_either_sign(task, trained, cli, refused):
    Path("lm.arpa.gz").write_bytes(gzip.compress(TEXT.encode()))
    Path("lines.txt").write_text("\n".join(LINES[:8]), encoding="utf-8")
    model, lines = jaxlm.load(run := trained(task)), LINES[:8]
    for context in False, True:
        alone, mixed = (
            model.score(lines, context=context, **o)
            for o in ({}, {"ngram": "lm.arpa.gz", "ngram_share": 0.3})
        )
        wanted = [
            np.log(0.7 * np.exp(one.log_probs) + 0.3 * np.exp(expected(one.text))) for one in alone
        ]
        assert_close([one.log_probs for one in mixed], wanted)
        if context == (task == "awd"):
            found = json.loads(
                cli("eval", run, "lines.txt", "--ngram=lm.arpa.gz", "--ngram-share=0.3")[1]
            )
            assert_close(found["loss"], -np.concatenate(wanted).mean())
    # About as poor as the n-grams are.
    model.params = jax.tree.map(lambda weight: weight / 100, model.params)
    share, valid = model.eval(ngram="lm.arpa.gz")["ngram_share"], sentences(30, 1)
    totals = {
        s: sum(x.log_prob for x in model.score(valid, ngram="lm.arpa.gz", ngram_share=s))
        for s in (share - 0.02, share, share + 0.02)
    }
    assert max(totals, key=totals.get) == share
    lists = [{"id": "u", "text": text, "score": 0} for text in lines]
    for found in model.rescore(lists, ngram="lm.arpa.gz", weights={"lm": 1, "ngram": -0.25}).ranked[
        "u"
    ]:
        assert_close(found.total, found.log_prob - 0.25 * sum(expected(found.text)))
    assert "must be from 0 to 1" in refused("score", run, "--ngram=lm.arpa.gz", "--ngram-share=30")


def test_each_listed_word_keeps_its_own_numbers(tmp_path):
    respelt = "\u095b\u0930\u093e"  # NFC parts its first letter into two.
    words = ["<s>", "</s>", "<unk>", "\ufeffthe", "the", respelt, "İyi", "a\u00a0b"]
    entries = "".join(f"-{number}\t{word}\n" for number, word in enumerate(words, 1))
    text = f"\ufeff\\data\\\nngram 1={len(words)}\n\n\\1-grams:\n{entries}\n\\end\\\n"
    (tmp_path / "a.arpa").write_text(text, encoding="utf-8")
    model = Arpa("a.arpa", read_lines(tmp_path / "a.arpa", marks=True))
    assert model.ids(["the", normalise(respelt), "iyi", "a\u00a0b"]).tolist() == [4, 5, 6, 7]


def test_no_n_gram_reaches_back_into_the_line_before():
    """A model of running text has such entries."""
    across = {("</s>", "<s>"): (-0.1, -0.7), ("</s>", "<s>", "the"): (-0.01, 0)}
    assert_close(scores(as_text(NGRAMS | across)), scores(TEXT))
