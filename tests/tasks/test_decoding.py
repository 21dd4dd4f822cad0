import json
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from scipy.special import log_softmax, softmax

import jaxlm
from jaxlm.speech.decoding import _step_towards
from jaxlm.speech.references import interval
from jaxlm.text.tokenizers.rules import as_spoken
from tests.helpers import PLAIN_LM, assert_close, sentences, write_corpus
from tests.reference.ctc import transcripts

SPEECH = PLAIN_LM | {"data__normalize": "speech", "model__layers": 1, "train__epochs": 5}
KINDS = {"words": {}, "characters": {"data__tokenizer": "characters"}}
KINDS["pieces"] = {"data__tokenizer": "sentencepiece", "data__pieces": 30}
LABELS = ["<pad>", "<s>", "|", *"ABCDEFGHIJKLMNOPQRSTUVWXYZÉ"]


@pytest.fixture
def spoken(trained, one_bucket):
    return lambda kind="words": trained("sentence_lm", **SPEECH | KINDS[kind])


def heard(line, seed, noise=1.5):
    labels = [
        LABELS.index(label)
        for letter in line.upper().replace(" ", "|")
        for label in (letter, "<pad>")
    ]
    logits = 6 * np.eye(len(LABELS))[labels] + noise * np.random.default_rng(seed).normal(
        size=(len(labels), len(LABELS))
    )
    return log_softmax(logits, axis=1)


def test_speech_has_one_case_and_no_punctuation():
    text = (
        "\u201cDon\u2019t,\u201d said 'Mr. "
        "Half-Way'\u2014the dogs' <UNK> \u0939\u093f\u0902\u0926\u0940!"
    )
    wanted = [
        "don't",
        "said",
        "mr",
        "half",
        "way",
        "the",
        "dogs",
        "<unk>",
        "\u0939\u093f\u0902\u0926\u0940",
    ]
    assert as_spoken(text).split() == wanted and as_spoken(text, "upper").split()[::7] == [
        "DON'T",
        "<unk>",
    ]


def test_a_speech_model_reads_any_spelling(spoken, cli):
    model, typed = (
        jaxlm.load(spoken()),
        ["the cat sees it", "THE CAT SEES IT", '"The cat -- sees it!"'],
    )
    assert len({line.log_prob for line in model.score(typed)}) == 1
    assert [word.word for word in model.score(typed[2]).words()] == typed[2].split()
    assert_close(model.eval(typed[2:])["loss"], model.eval(typed[:1])["loss"])
    assert model.rescore([{"id": "u", "text": typed[1], "score": 0}]).best == {"u": typed[1]}
    assert "Warning" not in cli("score", spoken(), stdin=typed[1])[2]


def test_a_mismatch_of_case_names_the_key(trained, caplog):
    jaxlm.load(trained("awd")).score(["THE CAT SEES IT"] * 200)
    assert caplog.text.count("data.normalize=speech") == 1


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_recogniser_of_one_case_is_read_in_the_models_case(case, trained, corpus, one_bucket):
    nouns = ("I", "dog", "bird", "café", "fox", "horse")
    with FileLock(corpus.parent / "cased.lock"):
        if not (corpus.parent / "cased").exists():
            write_corpus(corpus.parent / "cased", nouns=nouns)
    keys = SPEECH | {"data__normalize": None, "data__dir": corpus.parent / "cased"}
    model = jaxlm.load(trained("sentence_lm", **keys))
    wanted = model.score("the I sees it").log_prob
    logits = heard("the it sees it", 0, 0)
    logits[10, 0] = logits[10].max()  # The second word's T is as likely as a blank.
    labels = [label if label.startswith("<") else case(label) for label in LABELS]
    lists = [{"id": "0", "text": case(f"the {word} sees it"), "score": 0} for word in ("it", "i")]
    for result in model.decode_ctc(logits, labels, beam=8), model.rescore(lists):
        assert result.best == {"0": case("the i sees it")}
        assert_close(result.ranked["0"][0].log_prob, wanted, 1e-4)


def test_speech_takes_the_case_of_the_recognisers_tokens(corpus, tmp_path):
    from jaxlm.runs.setup import Setup
    from jaxlm.text.corpus.processor import TextProcessor
    from tests.helpers import tiny

    (tmp_path / "tokens.txt").write_text("\n".join(["<sos/eos>", *LABELS]), encoding="utf-8")
    keys = {"data__vocabulary": str(tmp_path / "tokens.txt"), **SPEECH, **KINDS["characters"]}
    Setup(tiny("sentence_lm", corpus, **keys)).plan().save(tmp_path)
    assert TextProcessor.load(tmp_path).tokenizer("Café!") == list("CAFÉ")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("labels", "spellings"),
    [
        (["<pad>", "|", "I", "T"], ["", " ", "I", "T"]),
        (["\u2581A", "T", "\u2581", "<blk>"], [" A", "T", " ", ""]),
    ],
)
def test_a_wide_beam_is_an_exhaustive_search_with_the_models_own_scores(
    kind, labels, spellings, spoken
):
    model, random = jaxlm.load(spoken(kind)), np.random.default_rng(0)
    logits = [log_softmax(3 * random.normal(size=(frames, 4)), axis=1) for frames in (5, 1, 3)]
    plain = model.decode_ctc(logits, labels, beam=2000, weights={"lm": 0})
    fused = model.decode_ctc(logits, labels, beam=2000, weights={"lm": 0.5, "length": 1})
    for name, log_probs in enumerate(logits):
        wanted = transcripts(log_probs, spellings)
        assert_close({found.text: found.total for found in plain.ranked[str(name)]}, wanted, 1e-4)
        assert plain.best[str(name)] == max(wanted, key=wanted.get)
        ranked = fused.ranked[str(name)]
        for found, line in zip(ranked, model.score([found.text for found in ranked]), strict=True):
            total = wanted[found.text] + 0.5 * line.log_prob + len(found.text.split())
            assert_close((found.total, found.log_prob), (total, line.log_prob), 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_mends_errors_and_a_new_beam_compiles_nothing(kind, spoken):
    model, lines = jaxlm.load(spoken(kind)), dict(enumerate(sentences(12, 7)))
    logits, references = (
        {n: heard(line, n) for n, line in lines.items()},
        {str(n): line for n, line in lines.items()},
    )
    result = model.decode_ctc(logits, LABELS, references=references, beam=8)
    assert (
        result.errors["wer"]["after"] < result.errors["wer"]["before"] / 2
        and result.intervals["wer"][1] < 0
    )
    alone = model.decode_ctc(logits[3], LABELS, beam=8).ranked["0"][0]
    assert_close(tuple(alone), tuple(result.ranked["3"][0]), 1e-4)


def test_tuning_at_most_doubles_the_weight_and_steps_back_after_a_worse_search():
    best = {"score": 1.0, "lm": 1.0, "length": 1.0, "unknown": 0.0}
    suggested = {"score": 1.0, "lm": 4.0, "length": 10.0, "unknown": -4.0}
    assert _step_towards(best, suggested, False) == best | {"lm": 2, "length": 5, "unknown": -2}
    assert _step_towards(best, suggested, True) == best | {"lm": 1.5, "length": 3, "unknown": -1}


def test_the_command_tunes_and_writes_lists_that_rescore_reads(spoken, cli):
    lines = sentences(4, 7)
    np.savez("logits.npz", **{f"u{n}": heard(line, n) for n, line in enumerate(lines)})
    Path("vocab.json").write_text(
        json.dumps({label: n for n, label in reversed(list(enumerate(LABELS)))})
    )
    Path("text").write_text(
        "".join(f"u{n} {line}\n" for n, line in enumerate(lines)), encoding="utf-8"
    )
    code, out, log = cli(
        "decode",
        spoken(),
        "logits.npz",
        "--beam=8",
        "--lm-weight=0.01",
        "--references=text",
        "--tune",
    )
    untuned = cli("decode", spoken(), "logits.npz", "--beam=8", "--lm-weight=0.01")[1]
    right = {f"u{n}\t{line.upper()}" for n, line in enumerate(lines)}
    assert code == 0 and len(right & {*out.splitlines()}) > len(right & {*untuned.splitlines()})
    weights = log.split("use: ")[1].split()
    Path("lists.jsonl").write_text(
        cli("decode", spoken(), "logits.npz", "--beam=8", "--nbest=3", *weights)[1]
    )
    assert cli("rescore", spoken(), "lists.jsonl", *weights)[1] == out


def test_every_form_of_the_same_output_gives_the_same_result(spoken, tmp_path):
    model, clean = jaxlm.load(spoken()), heard("a dog sees it", 0)
    forms = [
        clean + np.arange(len(clean))[:, None],
        softmax(clean, axis=1),
        clean.T,
        clean[None],
        clean[:, None],
    ]
    forms += [
        np.r_[clean, np.full((3, len(LABELS)), -100.0)],
        np.where(clean < -11, -np.inf, clean),
    ]
    wanted, *others = model.decode_ctc([clean, *forms], LABELS, beam=4).ranked.values()
    assert_close([tuple(found[0]) for found in others], [tuple(wanted[0])] * len(forms), 1e-3)
    square = heard("a dog sees it a", 0, 0.5)
    either_way = model.decode_ctc([square, square.T], LABELS, weights={"lm": 0})
    assert either_way.best == dict.fromkeys("01", "A DOG SEES IT A")
    assert model.decode_ctc(clean[:0], LABELS).best == {"0": ""}
    np.save(tmp_path / "u.npy", clean)
    assert model.decode_ctc(tmp_path, LABELS, beam=4).best == {"u": wanted[0].text}


def test_output_that_cannot_be_decoded_gets_one_line(spoken, refused):
    def message(array, labels=LABELS):
        np.savez("logits.npz", fine=heard("it", 0), bad=array)
        Path("tokens.txt").write_text("\n".join(labels), encoding="utf-8")
        return refused("decode", spoken(), "logits.npz")

    assert "utterance bad has the shape (4, 29), but there are 30 labels" in message(
        heard("it", 0)[:, 1:]
    )
    assert "frame 2 has NaN" in message(heard("it", 0) * np.array([1, 1, np.nan, 1])[:, None])
    assert "give real numbers" in message(np.arange(30))
    assert "holds more than arrays of numbers" in message(np.array([{}]))
    assert "tokens.txt has no blank" in message(heard("it", 0), ["?", *LABELS[1:]])
    Path("logits.npz").write_bytes(b"PK\x03\x04 cut short")
    Path("tokens.txt").write_text("<blk>\na")
    assert "logits.npz is damaged" in refused("decode", spoken(), "logits.npz")


def test_the_interval_is_that_of_the_normal_approximation():
    changes = np.random.default_rng(1).integers(-2, 2, 2000)
    half = 1.96 * changes.std() / 2000**0.5
    assert_close(
        interval(changes, np.full(2000, 10)),
        ((changes.mean() - half) / 10, (changes.mean() + half) / 10),
        5e-4,
    )


def test_bytes_are_joined_before_the_model_reads_a_word(spoken):
    model = jaxlm.load(spoken())
    frames = 20 * np.eye(5)[[1, 0, 2, 0, 3, 0, 4, 0]]
    result = model.decode_ctc(frames, ["<blk>", "▁the", "▁caf", "<0xC3>", "<0xA9>"])
    assert result.best == {"0": "the café"}
    assert_close(result.ranked["0"][0].log_prob, model.score("the café").log_prob)


def test_a_change_of_case_adds_no_mark():
    assert as_spoken("İSTANBUL İyi") == "istanbul iyi"
    assert as_spoken("ΐ", "upper") == "\u03aa\u0301"
