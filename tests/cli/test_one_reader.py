"""A table means the same in every format, to every command and method."""

import json
import math
import random
from pathlib import Path

import pandas as pd
import pytest

import jaxlm
from jaxlm.filtering.stand_ins import KenLM
from jaxlm.text.records.columns import ANY_LABEL
from tests.helpers import assert_close, records, sentences
from tests.loading import loaded_once  # noqa: F401

JOINTS = [" ", ", ", '; "', "\n", " \n\n", " | ", " NA ", " é "]
WRITERS = {
    "a.csv": lambda frame, name: frame.to_csv(name, index=False),
    "excel.csv": lambda frame, name: frame.to_csv(
        name, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "a.tsv.gz": lambda frame, name: frame.to_csv(name, index=False, sep="\t"),
    "a.txt": lambda frame, name: frame.to_csv(name, index=False, sep="\t", encoding="utf-16"),
    "a.jsonl.xz": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "a.json": lambda frame, name: frame.to_json(name, orient="records", indent=1),
    "a.parquet": lambda frame, name: frame.to_parquet(name),
    "a.xlsx": lambda frame, name: frame.to_excel(name, index=False),
}


def random_table(seed):
    chance = random.Random(seed)
    count = chance.randrange(4, 12)
    halves = zip(sentences(count, seed), sentences(count, seed + 100), strict=True)
    texts = [chance.choice(JOINTS).join(pair) for pair in halves]
    texts[chance.randrange(1, count)] = ""
    columns = {
        "id": range(count),
        "weight": [chance.random() for _ in texts],
        chance.choice(["text", "Text", "TEXT"]): texts,
        "label": [chance.choice(["Sees", "Likes", "Hears"]) for _ in texts],
    }
    frame = pd.DataFrame(dict(chance.sample(list(columns.items()), len(columns))))
    return frame, texts


def column(name, rows):
    return [row[name] for row in rows]


def json_rows(printed):
    assert printed[0] == 0, printed[2]
    return list(map(json.loads, printed[1].splitlines()))


def cells(path, name):
    """Those of the rows that have text."""
    return [record.labels[0] for record in records(path, label_column=name)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", WRITERS)
def test_random_tables(name, seed, trained, exported, cli):
    frame, texts = random_table(seed + 3 * list(WRITERS).index(name))
    WRITERS[name](frame, name)
    path, has_text = Path(name), [bool(text) for text in texts]
    filled = frame[has_text]
    ways = [path, frame, frame.to_dict("records")]
    for given in ways:
        found = [(one.text, *one.labels) for one in records(given, label_column=ANY_LABEL)]
        assert found == list(zip(filter(None, texts), filled.label, strict=True))

    run = exported("sentence_lm")
    model = jaxlm.load(run)
    scores = model.score(texts)
    wanted = [score.perplexity for score in scores]
    for given in ways:
        assert_close([score.perplexity for score in model.score(given)], wanted)
    printed = json_rows(cli("score", run, name, "--json"))
    assert column("text", printed) == texts
    assert_close(column("perplexity", printed), wanted)
    whole_run = trained("sentence_lm")
    figures = jaxlm.load(whole_run).eval(list(filter(None, texts)))
    assert_close(json_rows(cli("eval", whole_run, name))[0], figures)

    perplexities = pd.Series(wanted)[has_text]
    limit = f"--max-perplexity={perplexities.mean()}"
    kept = filled[perplexities < perplexities.mean()]
    assert len(json_rows(cli("score", run, name, limit, "--json"))) == len(kept)
    printout = Path("kept.json" if ".json" in name else "kept.csv")
    printout.write_text(cli("score", run, name, limit)[1], "utf-8")
    assert cells(printout, "id") == list(map(str, kept.id))
    if name != "a.xlsx":
        cli("filter", run, name, limit, "--out=kept")
        assert cells(f"kept/{name}", "id") == list(map(str, kept.id))
        cli("filter", run, name, "--annotate", "--out=all")
        assert_close(list(map(float, cells(f"all/{name}", "perplexity"))), list(perplexities), 1e-4)

    run = exported("classifier")
    classifier = jaxlm.load(run)
    labels = [found.label for found in classifier.classify(texts)]
    for given in ways:
        assert [found.label for found in classifier.classify(given)] == labels
    assert column("label", json_rows(cli("classify", run, name, "--json"))) == labels
    assert cli("classify", run, name, f"--out=new-{name}")[0] == 0
    assert cells(f"new-{name}", "predicted_label") == list(filter(None, labels))
    accuracy = (filled.label == list(filter(None, labels))).mean()
    assert_close(json_rows(cli("eval", run, name))[0]["accuracy"], accuracy)


@pytest.mark.parametrize("name", WRITERS)
def test_a_pipe_is_read_as_its_file_is(name, exported, cli, monkeypatch):
    WRITERS[name](random_table(0)[0], name)
    run = exported("sentence_lm")
    wanted = cli("score", run, name)[1]
    with open(name) as file, monkeypatch.context() as patch:
        patch.setattr("sys.stdin", file)
        reading = {"format": "xlsx"} if name == "a.xlsx" else {}
        scores = jaxlm.load(run).score(Path("-"), **reading)
    assert [f"{score.log_prob:.6f}" for score in scores] == wanted.split()[::4]


def test_a_document_has_the_sum_of_its_lines_scores(exported):
    model = jaxlm.load(exported("sentence_lm"))
    lines = ["the cat sees it", "a gnu likes the big fox now"]
    text = f"{lines[0]}\n\n{lines[1]}\n"
    whole, parts = model.score(text), model.score(lines)
    total = sum(part.log_prob for part in parts)
    assert_close([whole.log_prob, whole.perplexity], [total, math.exp(-total / 13)])
    assert (whole.unknown, whole.size) == (1, sum(part.size for part in parts))
    assert_close([w.bits for w in whole.words()], [w.bits for p in parts for w in p.words()])
    assert_close(sum(word.bits for word in whole.words()) + whole.end_bits, whole.bits.sum())
    stand_in = KenLM(model)
    assert_close(stand_in.score(text), total / math.log(10))
    assert_close(stand_in.perplexity(text), math.exp(-total / 12))
