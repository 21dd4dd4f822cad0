"""CBOW beside gensim, from a text file to saved vectors: python -m benchmarks.word_vectors DATA

DATA holds the public corpora. Debian's dict-gcide package must be installed.
"""

import argparse
import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import describe_machine, timed
from jaxlm.config.settings import DataSettings
from jaxlm.text.readers.sources import Source
from jaxlm.text.tokenizers.rules import BasicEnglish

GCIDE = Path("/usr/share/dictd/gcide.dict.dz")
TEXTS = ("ptb/*", "wikitext-2/*", "multi30k/*.en*", "imdb/*", "goemotions/*.tsv*", "sst2/*")
_OURS = """
import json, sys, jaxlm
text, out, size, seed, kernel = sys.argv[1:]
keys = {"data.train": text, "model.embedding_size": size, "seed": seed, "parallel.kernel": kernel}
result = jaxlm.train(jaxlm.get_config("cbow", keys), out + ".run")
jaxlm.load(out + ".run").export(out, "word2vec-binary")
print(result["train_seconds"])
"""
_GENSIM = """
import os, sys, time, gensim
text, out, size, seed = sys.argv[1:]
model = gensim.models.Word2Vec(vector_size=int(size), seed=int(seed), workers=os.cpu_count())
model.build_vocab(corpus_file=text)
start = time.perf_counter()
model.train(corpus_file=text, total_words=model.corpus_total_words, epochs=model.epochs)
print(time.perf_counter() - start)
model.wv.save_word2vec_format(out, binary=True)
"""


def _paragraphs(data: Path) -> Iterator[str]:
    for entry in gzip.decompress(GCIDE.read_bytes()).decode("cp1252", "replace").split("\n\n"):
        # Pronunciations, sources and markup.
        yield re.sub(r"\\[^\\]*\\|\[[^]]*\]|[{}*`]|--", " ", entry)
    for pattern in TEXTS:
        for record in Source(
            str(data / pattern), DataSettings.of(jaxlm.get_config("cbow"))
        ).records():
            yield " ".join(map(str, record.fields)).replace("<unk>", "").replace("=", "")


def write_corpus(path: Path, data: Path) -> int:
    """Already tokenized, so that both sides see the same words. Returns their number."""
    lines = [tokens for tokens in map(BasicEnglish(), _paragraphs(data)) if tokens]
    path.write_text("".join(" ".join(tokens) + "\n" for tokens in lines), encoding="utf-8")
    return sum(map(len, lines))


def run(script: str, text: Path, data: Path, *arguments: Any) -> dict[str, float]:
    """One new process with empty caches, timed from its start to its end."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "vectors.bin")
        environment = os.environ | {"JAXLM_CACHE": folder}
        command = [sys.executable, "-c", script, *map(str, (text, out, *arguments))]
        seconds, done = timed(
            lambda: subprocess.run(command, check=True, capture_output=True, env=environment)
        )
        jaxlm.import_run(out, Path(folder, "imported"))
        *sets, analogies = (
            jaxlm.load(Path(folder, "imported")).eval(data / "wordsim", data / "analogies").values()
        )
    similarity = statistics.mean(found["spearman"] for found in sets)
    return {
        "seconds": seconds,
        "training": float(done.stdout),
        "similarity": similarity,
        "analogies": analogies["accuracy"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 300])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-kernel", action="store_true", help="time the pure JAX step")
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax", "gensim"))
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "corpus.txt")
        words = write_corpus(text, arguments.data)
        print(f"{words:,} words\nsize\twho\tseconds\ttraining words/s\tsimilarity\tanalogies")
        for size in arguments.sizes:
            runs: dict[str, list[dict[str, float]]] = {"jaxlm": [], "gensim": []}
            for seed in range(arguments.seeds):
                runs["jaxlm"].append(
                    run(_OURS, text, arguments.data, size, seed, not arguments.no_kernel)
                )
                runs["gensim"].append(run(_GENSIM, text, arguments.data, size, seed))
            print(json.dumps(runs), file=sys.stderr)
            means = {
                who: {key: statistics.mean(r[key] for r in some) for key in some[0]}
                for who, some in runs.items()
            }
            for who, mean in means.items():
                speed = words * jaxlm.get_config("cbow").train.epochs / mean["training"]
                print(
                    f"{size}\t{who}\t{mean['seconds']:.1f}\t{speed:,.0f}\t{mean['similarity']:.3f}\t{mean['analogies']:.3f}"
                )
            print(
                f"{size}\tspeed "
                f"ratio\t{means['gensim']['seconds'] / means['jaxlm']['seconds']:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
