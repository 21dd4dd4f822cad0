"""Word vectors of the novels, beside gensim's and fastText's."""

import os
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import jaxlm
from benchmarks.harness import Bench, Figures, contender
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import BasicEnglish

TESTS = "WS-353", "SIMLEX", "MEN", "RW"


def ours(text: str, out: str, skip_gram: bool, subwords: bool) -> None:
    os.environ["JAXLM_CACHE"] = f"{out}.cache"
    keys = {"data.train": text, "model.embedding_size": 100}
    keys |= {"model.objective": "skipgram"} if skip_gram else {}
    jaxlm.train(jaxlm.get_config("cbow:subwords" if subwords else "cbow", keys), f"{out}.run")
    jaxlm.load(f"{out}.run").export(out)


def with_gensim(text: str, out: str, skip_gram: bool, subwords: bool) -> None:
    from gensim.models import Word2Vec

    model = Word2Vec(corpus_file=text, vector_size=100, sg=int(skip_gram), workers=1)
    model.wv.save_word2vec_format(out, binary=True)


def with_fasttext(text: str, out: str, skip_gram: bool, subwords: bool) -> None:
    import fasttext

    kind = "skipgram" if skip_gram else "cbow"
    model = fasttext.train_unsupervised(text, model=kind, dim=100, t=1e-3, thread=1, verbose=0)
    model.save_model(out)


def as_work(train: Callable[..., None]) -> Callable[..., None]:
    return train


def trial(bench: Bench, text: Path, train: Callable[..., None], *kind: bool) -> list[str]:
    """In a new process with empty caches, from the text file to saved vectors."""
    with tempfile.TemporaryDirectory() as folder, contender(as_work, train) as run:
        seconds, _, _ = run(str(text), f"{folder}/vectors.bin", *kind)
        jaxlm.import_run(f"{folder}/vectors.bin", f"{folder}/imported")
        found = jaxlm.load(f"{folder}/imported").eval(
            bench.data / "wordsim", bench.data / "analogies"
        )
    *pairs, analogies = found
    files = [next(file for file in pairs if test in Path(file).name) for test in TESTS]
    scores = [*(found[file]["spearman"] for file in files), found[analogies]["accuracy"]]
    return [f"{seconds:.0f}", *(f"{score:.2f}" for score in scores)]


def measure(bench: Bench) -> Figures:
    """The text is tokenized, so that all see the same words, and shuffled, as the peers need."""
    lines = list(filter(None, map(BasicEnglish(), read_lines(bench.data / "novels/novels.txt.xz"))))
    random.Random(0).shuffle(lines)
    text = bench.folder / "tokens.txt"
    text.write_text("".join(" ".join(tokens) + "\n" for tokens in lines), encoding="utf-8")
    kinds = {"CBOW": (False, False), "skip-gram": (True, False), "CBOW, subwords": (False, True)}
    rows = [
        ["model", "tool", "seconds", "WordSim-353", "SimLex-999", "MEN", "Rare Words", "analogies"]
    ]
    for name, kind in kinds.items():
        peer = ("fastText", with_fasttext) if kind[1] else ("gensim", with_gensim)
        for tool, train in ("jaxlm", ours), peer:
            rows.append([name, tool, *trial(bench, text, train, *kind)])
    mine, theirs = (f"{row[5]} in {row[2]} s" for row in rows if row[0] == "skip-gram")
    headline = ["skip-gram vectors: correlation on MEN", mine, f"gensim: {theirs}"]
    return Figures({"word-vectors": rows}, [headline])
