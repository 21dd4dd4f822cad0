"""Using word vectors, and moving them between tools and models."""

import json
import shutil

import numpy as np
import pytest

import jaxlm
from jaxlm.runs.setup import Setup
from jaxlm.tasks.common.embeddings import read_vectors
from tests.helpers import assert_close, assert_same_run, tiny

ROYAL = (
    "king 1 1 0\nman 0 1 0\nhe 0 1 .1\nwoman 0 0 1\nqueen 1 0 1\nParis -1 0 0\nnew york -1 .1 0\n"
    "-1 -1 -1 -1\n"
)


@pytest.fixture
def royal(cli, tmp_path):
    (tmp_path / "glove.txt").write_text(ROYAL)
    assert cli("import", "glove.txt", "royal") == (0, "royal\n", "")
    return tmp_path / "royal"


def first_column(result):
    return [line.split("\t")[0] for line in result[1].splitlines()]


def test_neighbours_and_analogies(royal, cli):
    for words in (["king", "-man", "+woman"], ["king -man +woman"], ["KING", "-he", "+woman"]):
        assert first_column(cli("similar", royal, *words, "--top=1")) == ["queen"]
    assert first_column(cli("similar", royal, "--top", "1", "paris", "new york")) == [
        "new york",
        "Paris",
    ]
    assert len(first_column(cli("similar", royal, "-1", "--top=99"))) == 7
    found = json.loads(cli("similar", royal, "--json", "--top=1", stdin="man\n")[1])
    assert found == {"word": "he", "similarity": pytest.approx(1.01**-0.5), "query": "man"}


def test_mistakes(royal, refused, cli, trained, corpus, tmp_path):
    assert "'quen' has no vector; close spellings: queen" in refused("similar", royal, "quen")
    assert cli("similar", royal, "quen", "man", "--top=1")[:2] == (2, "he\t0.995037\tman\n")
    assert "exists already" in refused("import", "glove.txt", royal)
    assert "its commands are eval, similar, export, report" in refused("generate", royal)
    assert "--cache does not apply" in refused("eval", trained("cbow"), "--cache")
    assert "word-similarity" in refused("eval", royal)
    assert "was imported" in refused(
        "train", "--config=cbow", f"--config.data.dir={corpus}", f"--workdir={royal}"
    )
    (tmp_path / "pairs.txt").write_text("king queen 8\nking man 5\nman woman\n")
    assert "pairs.txt, line 3" in refused("eval", royal, "pairs.txt")
    assert (
        "does not exist" in refused("import", "missing.bin", "new")
        and not (tmp_path / "new").exists()
    )


def test_word_tests_give_scores_and_coverage(royal, cli, tmp_path):
    (tmp_path / "pairs.csv").write_text(
        "Word 1;Word 2;Human\nMan;he;9,5\nking;man;7\nking;paris;1\nking;gnu;3\n"
    )
    (tmp_path / "q.txt").write_text(
        ": royal\nman king woman queen\n: odd\nman king woman paris\nman king a b\n"
    )
    pairs, analogies = json.loads(cli("eval", royal, "pairs.csv", "q.txt")[1]).values()
    assert (pairs["spearman"], pairs["pairs"], pairs["coverage"]) == (pytest.approx(1), 4, 0.75)
    assert analogies == {
        "accuracy": 0.5,
        "questions": 3,
        "coverage": 2 / 3,
        "sections": {"royal": 1, "odd": 0},
    }


def test_eval_on_text_and_the_reports_map(trained, corpus, cli, tmp_path):
    wanted = json.loads((trained("cbow") / "result.json").read_text())["test"]
    assert json.loads(cli("eval", trained("cbow"))[1]) == pytest.approx(wanted)
    assert jaxlm.load(trained("cbow")).eval(corpus / "test.txt", batch_size=5) == pytest.approx(
        wanted
    )
    (tmp_path / "odd.txt").write_text(ROYAL + "<script> 3 2 1\n")
    jaxlm.import_run("odd.txt", "odd")
    assert cli("report", trained("cbow"), "odd")[0] == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ">café<" in page and ">&lt;script&gt;<" in page and "<script" not in page


@pytest.mark.parametrize("binary", [False, True])
def test_gensim_reads_our_files_and_we_read_its(binary, trained, tmp_path):
    models = pytest.importorskip("gensim.models")
    ours, random = jaxlm.load(trained("cbow")), np.random.default_rng(0)
    ours.export(tmp_path / "ours", "word2vec-binary" if binary else "word2vec")
    theirs = models.KeyedVectors.load_word2vec_format(tmp_path / "ours", binary=binary)
    assert theirs.index_to_key == list(ours.words) and (theirs["café"] == ours["café"]).all()
    for query, wanted in {"café": [["café"]], "cat -the +a": [["cat", "a"], ["the"]]}.items():
        words, cosines = zip(*theirs.most_similar(*wanted), strict=True)
        assert ours.similar(query) == list(
            zip(words, (pytest.approx(c, abs=1e-6) for c in cosines), strict=True)
        )

    rows = random.choice([*ours.words, "Cat", "gnu"], (400, 4))
    (tmp_path / "pairs").write_text(
        "".join(f"{a}\t{b}\t{random.random():.3f}\n" for a, b, _, _ in rows), "utf-8"
    )
    (tmp_path / "analogies").write_text(
        ": all\n" + "".join(" ".join(row) + "\n" for row in rows), "utf-8"
    )
    pairs, analogies = ours.eval(tmp_path / "pairs", tmp_path / "analogies").values()
    pearson, spearman, missing = theirs.evaluate_word_pairs(str(tmp_path / "pairs"))
    assert_close([pairs["pearson"], pairs["coverage"]], [pearson[0], 1 - missing / 100])
    # Rounding orders the tied pairs.
    assert pairs["spearman"] == pytest.approx(spearman[0], abs=0.005)
    assert analogies["accuracy"] == pytest.approx(
        theirs.evaluate_word_analogies(str(tmp_path / "analogies"))[0]
    )

    theirs.save_word2vec_format(str(tmp_path / "theirs.gz"), binary=binary)
    jaxlm.import_run(tmp_path / "theirs.gz", tmp_path / "run")
    back = jaxlm.load(tmp_path / "run")
    assert back.words == ours.words and (back.vectors == ours.vectors).all()


def test_a_language_models_embedding_is_exported_and_imported_whole(trained, tmp_path):
    model = jaxlm.load(trained("awd"))
    jaxlm.import_run(*model.export(tmp_path / "lm.vec", "word2vec"), tmp_path / "run")
    back = jaxlm.load(tmp_path / "run")
    assert back.words == model.tokens and (back.vectors == model.params["embedding"]).all()


@pytest.mark.parametrize("task", ["awd", "cbow"])
@pytest.mark.parametrize("key", ["train__init_vectors", "train__init_from"])
def test_a_model_starts_from_vectors(task, key, corpus, tmp_path):
    (tmp_path / "glove.txt").write_text(
        "Cat 1 2 3\ngnu 0 0 1\ncafe\u0301 4 5 6\n", encoding="utf-8"
    )
    jaxlm.import_run(tmp_path / "glove.txt", tmp_path / "run")
    given = {key: tmp_path / ("run" if "from" in key else "glove.txt")}
    given["model__embedding_size"] = ... if "from" in key else 3
    plan = Setup(tiny(task, corpus, **given)).plan()
    rows = dict(
        zip(plan.embeddings["embedding"], plan.initial_params()["embedding"].tolist(), strict=True)
    )
    assert (rows["cat"], rows["café"]) == ([1, 2, 3], [4, 5, 6]) and 0 < np.abs(
        rows["dog"]
    ).max() < 1.5
    assert "Starting 2 of the" in plan.notes[-1]


def test_a_run_resumes_without_the_vectors_that_it_started_from(trained, corpus, tmp_path):
    source = shutil.copytree(trained("cbow"), tmp_path / "source")
    settings = {
        "train__init_from": source,
        "model__embedding_size": ...,
        "optim__schedule": "constant",
    }
    jaxlm.train(tiny("awd", corpus, **settings), tmp_path / "whole")
    jaxlm.train(tiny("awd", corpus, train__epochs=1, **settings), tmp_path / "broken")
    assert read_vectors(tmp_path / "whole").table.shape[1] == 8
    with pytest.raises(jaxlm.UsageError, match=r"model\.embedding_size=8"):
        jaxlm.train(
            tiny("awd", corpus, train__init_vectors=source, model__embedding_size=5),
            tmp_path / "unfit",
        )
    shutil.rmtree(source)
    jaxlm.train(tiny("awd", corpus, **settings), tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
