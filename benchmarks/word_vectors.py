"""Word vectors beside gensim's and fastText's: python -m benchmarks.word_vectors DATA

DATA holds the public corpora. Debian's dict-gcide package must be installed.
"""

import argparse
import gzip
import json
import lzma
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import describe_machine, timed
from jaxlm.text.tokenizers.rules import BasicEnglish

GCIDE = Path("/usr/share/dictd/gcide.dict.dz")
MODELS = ("cbow", "skipgram", "cbow+subwords", "skipgram+subwords")
_START = """
import json, os, sys, time
text, out, skip_gram, subwords, size, seed = json.loads(sys.argv[1])
"""
# Each has gensim's settings, with its own rate and table, and prints its seconds of training.
_SCRIPTS = {
    "jaxlm": """
import jaxlm
keys = {"data.train": text, "model.embedding_size": size, "seed": seed}
keys |= {"model.objective": "skipgram"} if skip_gram else {}
result = jaxlm.train(jaxlm.get_config("cbow:subwords" if subwords else "cbow", keys), out + ".run")
jaxlm.load(out + ".run").export(out)
print(result["train_seconds"])
""",
    "gensim": """
from gensim.models import Word2Vec, fasttext
kind = fasttext.FastText if subwords else Word2Vec
model = kind(vector_size=size, seed=seed, sg=skip_gram, workers=os.cpu_count())
model.build_vocab(corpus_file=text)
start = time.perf_counter()
model.train(corpus_file=text, total_words=model.corpus_total_words, epochs=model.epochs)
print(time.perf_counter() - start)
if subwords:
    fasttext.save_facebook_model(model, out)
else:
    model.wv.save_word2vec_format(out, binary=True)
""",
    "fastText": """
import fasttext
options = {"model": "skipgram" if skip_gram else "cbow", "t": 1e-3}
start = time.perf_counter()
model = fasttext.train_unsupervised(text, dim=size, thread=os.cpu_count(), verbose=0, **options)
print(time.perf_counter() - start)
model.save_model(out)
""",
}
_COLUMNS = ("seconds", "training", "WS-353", "SIMLEX", "MEN", "RW", "RW covered", "analogies")


def _paragraphs(data: Path) -> Iterator[str]:
    for entry in gzip.decompress(GCIDE.read_bytes()).decode("cp1252", "replace").split("\n\n"):
        # Pronunciations, sources and markup.
        yield re.sub(r"\\[^\\]*\\|\[[^]]*\]|[{}*`]|--", " ", entry)
    yield from lzma.decompress((data / "novels/novels.txt.xz").read_bytes()).decode().split("\n")


def write_corpus(path: Path, data: Path) -> int:
    """Tokenized, so that all see the same words, and shuffled, since the peers read in order.

    Returns the number of tokens.
    """
    lines = [tokens for tokens in map(BasicEnglish(), _paragraphs(data)) if tokens]
    random.Random(0).shuffle(lines)
    path.write_text("".join(" ".join(tokens) + "\n" for tokens in lines), encoding="utf-8")
    return sum(map(len, lines))


def quality(vectors: Any, data: Path) -> dict[str, float]:
    *pairs, (_, analogies) = vectors.eval(data / "wordsim", data / "analogies").items()
    figures = {"analogies": analogies["accuracy"]}
    for file, found in pairs:
        name = next(column for column in _COLUMNS if column in Path(file).name)
        figures |= {name: found["spearman"], f"{name} covered": found["coverage"]}
    return figures


def run(who: str, model: str, text: Path, arguments: argparse.Namespace) -> dict[str, float]:
    """One new process with empty caches, timed from its start to its end."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "vectors.bin")
        kind = [int("skipgram" in model), "subwords" in model]
        given = json.dumps([str(text), str(out), *kind, arguments.size, arguments.seed])
        command = [sys.executable, "-c", _START + _SCRIPTS[who], given]
        environment = os.environ | {"JAXLM_CACHE": folder}
        seconds, done = timed(
            lambda: subprocess.run(command, check=True, capture_output=True, env=environment)
        )
        jaxlm.import_run(out, Path(folder, "imported"))
        figures = quality(jaxlm.load(Path(folder, "imported")), arguments.data)
    return {"seconds": seconds, "training": float(done.stdout)} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--tools", nargs="+", choices=_SCRIPTS, default=list(_SCRIPTS))
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax", "gensim"))
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "corpus.txt")
        print(f"{write_corpus(text, arguments.data):,} tokens")
        print("model", "tool", *_COLUMNS, sep="\t")
        for model in arguments.models:
            for who in arguments.tools:
                if who == "fastText" and "subwords" not in model:
                    continue
                figures = run(who, model, text, arguments)
                print(
                    model, who, *(f"{figures[name]:.3f}" for name in _COLUMNS), sep="\t", flush=True
                )


if __name__ == "__main__":
    main()
