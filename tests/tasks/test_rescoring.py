import json
import random

import pytest

import jaxlm
from jaxlm.speech.nbest import read_nbest
from jaxlm.speech.references import edits
from tests.helpers import assert_close, sentences

LIST = [
    ("utt-a", 1, "the sees cat it", -1.0),
    ("utt-a", 2, "the cat sees it", -1.5),
    ("utt-a", 3, "", -30.0),
    ("b", 1, "a gnu", -2.0),
]


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def kaldi(folder):
    write(folder / "words_text", (f"{u}-{n} {text} " for u, n, text, _ in LIST[::-1]))
    # Weighted 0.1, 1 and 0.5.
    for name, share in (("acwt", 5), ("lmwt.nolm", 0.25), ("lmwt.lmonly", 0.5)):
        write(folder / name, (f"{u}-{n} {-score * share}" for u, n, _, score in LIST))
    return folder


def espnet(folder):
    for rank in (1, 2, 3):
        rows, place = [row for row in LIST if row[1] == rank], folder / f"output.1/{rank}best_recog"
        write(place / "text", (f"{u} {text}" for u, _, text, _ in rows))
        device = ", device='cuda:0'" * (rank == 2)
        write(place / "score", (f"{u} tensor({score}{device})" for u, _, _, score in rows))
    return folder


def moses(folder):
    return write(
        folder / "nbest",
        (f"{u} ||| {text}  ||| LM0= -9 TM0= 1 2 ||| {score} ||| 0-0" for u, _, text, score in LIST),
    )


def jsonl(folder):
    return write(
        folder / "a.jsonl",
        (json.dumps({"id": u, "text": text, "score": score}) for u, _, text, score in LIST),
    )


@pytest.mark.parametrize("layout", [kaldi, espnet, moses, jsonl])
def test_every_layout_gives_the_documented_totals_and_error_rates(layout, model, tmp_path):
    references = write(tmp_path / "references", ["b a fox", "utt-a the cat sees it"])
    result = model.rescore(
        layout(tmp_path / "list"),
        weights={"lm": 2, "length": 0.5, "unknown": 3},
        references=references,
    )
    assert result.best == {"utt-a": "the cat sees it", "b": "a gnu"}
    for utterance, _, text, score in LIST:
        line, found = model.score(text), next(h for h in result.ranked[utterance] if h.text == text)
        total = score + 2 * line.log_prob + 0.5 * len(text.split()) - 3 * line.unknown
        assert_close(tuple(found[1:]), (total, line.log_prob, score))
    assert_close(result.errors["wer"], {"before": 3 / 6, "after": 1 / 6, "oracle": 1 / 6})
    assert_close(result.errors["cer"]["after"], 3 / 20)


def corrupted_lists(lines, seed):
    """Each word may be replaced, dropped or followed by another.

    The score is minus the edits, plus Gaussian noise.
    """
    chance, words = random.Random(seed), [word for line in lines for word in line.split()]

    def hypothesis(line):
        text, edits = [], 0
        for word in line.split():
            edited, other = chance.random() < 0.1, chance.choice(words)
            text += chance.choice([[other], [other], [], [word, other]]) if edited else [word]
            edits += edited
        return {"text": " ".join(text), "score": chance.gauss(-edits, 2)}

    lists = ([hypothesis(line) for _ in range(10)] for line in lines)
    return [
        {
            "id": number,
            "reference": line,
            "hypotheses": sorted(found, key=lambda entry: -entry["score"]),
        }
        for number, (line, found) in enumerate(zip(lines, lists, strict=True))
    ]


def test_weights_tuned_on_one_half_lower_the_errors_on_the_other(model):
    lists = corrupted_lists(sentences(120, 9), seed=0)
    tuned = model.rescore(lists[:60], tune=True)
    errors = model.rescore(lists[60:], weights=tuned.weights).errors["wer"]
    assert errors["oracle"] <= errors["after"] < errors["before"]


def test_moses_references_are_plain_lines(model, tmp_path):
    nbest = write(tmp_path / "nbest", ["0 ||| a cat ||| ||| -1", "1 ||| a dog ||| ||| -1"])
    assert (
        model.rescore(nbest, references=write(tmp_path / "ref", ["a cat", "a fox"])).errors["wer"][
            "after"
        ]
        == 0.25
    )


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["utt words"], {}, "line 1: utt does not end in a rank"),
        (["u-1 a", "u-1 b"], {}, "line 2: the id u-1 is already"),
        (["u-1 a", "u-2 b"], {"costs": {"acoustic": "costs"}}, "line 2: u-2 has no line in costs"),
        (["0 ||| a ||| x ||| nan"], {}, "line 1: 'nan' is not a score"),
        (["0 ||| a"], {}, "line 1: a Moses line"),
        (['{"id": 1, "text": "a", "score": 1}', '{"id": 1, "text": "b"}'], {}, "line 2: only some"),
        (["u-1 a"], {"tune": True}, "needs references"),
        (["u-1 a"], {"references": {"v": "a"}}, "lack u"),
        (["u-1 a"], {"references": {"u": " "}}, "every reference is empty"),
        (["u-1 a"], {"weights": {"lenght": 1}}, "did you mean length"),
    ],
)
def test_refusals(lines, options, message, trained, tmp_path):
    write(tmp_path / "costs", ["u-1 3.5"])
    with pytest.raises(jaxlm.UsageError, match=message):
        jaxlm.load(trained("awd")).rescore(write(tmp_path / "list", lines), **options)


@pytest.mark.parametrize("name", [".", "archives.*", "archives.*/words_text"])
def test_kaldis_jobs_are_read_together_with_their_costs(name, tmp_path):
    for job in 1, 2:
        (folder := tmp_path / f"archives.{job}").mkdir()
        (folder / "words_text").write_text(f"u{job}-1 a b\n")
        (folder / "acwt").write_text(f"u{job}-1 {job}.5\n")
    found = read_nbest(tmp_path / name, "auto", {})
    assert [(h.utterance, h.scores) for h in found] == [
        ("u1", {"acoustic": -1.5}),
        ("u2", {"acoustic": -2.5}),
    ]
    (folder / "acwt").unlink()
    with pytest.raises(jaxlm.UsageError, match=r"archives.2/acwt does not exist"):
        read_nbest(tmp_path / name, "auto", {})


def test_mosess_escapes_are_undone_unless_the_model_learnt_them(tmp_path):
    escaped = "it &apos;s &#91; &amp;lt; &#124; &copy;"
    (tmp_path / "a").write_text(f"0 ||| {escaped} ||| LM= 1 ||| -1\n")
    assert read_nbest(tmp_path / "a", "auto", {})[0].text == "it 's [ &lt; | &copy;"
    assert read_nbest(tmp_path / "a", "auto", {}, ["&apos;s"])[0].text == escaped
    assert edits([["it 's"]], ["it &apos;s"], "wer")[0] == [0]
