"""Filtering gzipped JSON Lines from shards to shards: how it scales, and beside datatrove.

python -m benchmarks.shards RUN FOLDER [--jobs peers quality workers coordinator] [--shards 10]

RUN is a language model of one text file, a paragraph a line, and its int8 export does the work.
KenLM learns the same paragraphs, as CCNet's models did. Both classifiers learn to tell them from
damaged ones. Run `peers` on one core, and `workers` on two.
"""

import argparse
import gzip
import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import contender, describe_machine, ratio, timed
from benchmarks.junk import DAMAGES, paragraphs
from benchmarks.kenlm_model import kneser_ney

SHARDS = (200, 10)  # The same text is stored in this many.
LABELLED = 40_000  # Paragraphs that the classifiers learn from. Half of them are damaged.


def write_shards(folder: Path, texts: Sequence[str], count: int) -> Path:
    if not folder.exists():
        folder.mkdir()
        lines = [json.dumps({"id": str(at), "text": text}) + "\n" for at, text in enumerate(texts)]
        for shard in range(count):
            content = gzip.compress("".join(lines[shard::count]).encode(), 1)
            (folder / f"{shard:05}.jsonl.gz").write_bytes(content)
    return folder


def prepare(run: Path, folder: Path) -> None:
    """Make the shards and the four models."""
    import fasttext
    import sentencepiece
    from datatrove.utils.perplexity import KenlmModel

    folder.mkdir(parents=True, exist_ok=True)
    model = jaxlm.load(run)
    learnt, held_out = paragraphs(model)
    chance = random.Random(0)
    documents = ["\n".join(learnt[at : at + 5]) for at in range(0, len(learnt), 5)]
    for count in SHARDS:
        write_shards(folder / f"corpus-{count}", documents, count)
    write_shards(folder / "prose", held_out, 1)
    for name, damaged in DAMAGES.items():
        write_shards(folder / name, [damaged(text, chance) for text in held_out], 1)
    if not (folder / "lm").exists():
        model.export(folder / "lm", "portable", int8=True)
    if not (folder / "kenlm.bin").exists():
        lines = list(map(KenlmModel("", "").normalize, learnt))
        options: dict[str, Any] = {"vocab_size": 2**16, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_prefix=folder / "pieces", **options
        )
        pieces = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))
        arpa = kneser_ney(
            map(" ".join, pieces.encode(lines, out_type=str)), 5, folder / "kenlm.arpa"
        )
        subprocess.run(["build_binary", arpa, folder / "kenlm.bin"], check=True)
    chosen = chance.sample([text for text in learnt if len(text.split()) >= 20], LABELLED)
    rows = [f"__label__prose {text}\n" for text in chosen[::2]]
    for text in chosen[1::2]:
        damaged = chance.choice(list(DAMAGES.values()))
        rows.append(f"__label__junk {damaged(text, chance)}\n")
    labelled = folder / "labelled.txt"
    labelled.write_text("".join(chance.sample(rows, len(rows))), encoding="utf-8")
    if not (folder / "fasttext.bin").exists():
        trained = fasttext.train_supervised(str(labelled), wordNgrams=2, lr=0.5, epoch=10, thread=1)
        trained.save_model(str(folder / "fasttext.bin"))
    keys = {"data.train": str(labelled), "train.epochs": 0}
    jaxlm.train(jaxlm.get_config("classifier", keys), folder / "ngrams")


def datatrove(name: str, folder: Path) -> Callable[[Path, Path], None]:
    """A pipeline that loads its model, notes each record's score, and keeps them all."""
    import kenlm
    import sentencepiece
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.filters import FastTextClassifierFilter, LambdaFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.logging import logger
    from datatrove.utils.perplexity import KenlmModel
    from fasttext import load_model

    logger.disable("datatrove")
    FastTextClassifierFilter._requires_dependencies = []  # It names another build of fastText.

    def by_kenlm() -> Any:
        model = KenlmModel("", "")  # It would download its two parts, if it were not given them.
        model._model = kenlm.Model(str(folder / "kenlm.bin"))
        model.tokenizer._model = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))

        def is_kept(document: Any) -> bool:
            document.metadata["__label__prose"] = -model.get_perplexity(document.text)
            return True

        return LambdaFilter(is_kept)

    class LocalFastText(FastTextClassifierFilter):
        model = cached_property(lambda _: load_model(str(folder / "fasttext.bin")))

    def by_fasttext() -> Any:
        return LocalFastText("", ("prose", 0), newline_replacement=" ")

    def run(inputs: Path, out: Path) -> None:
        judge = (by_kenlm if name == "KenLM" else by_fasttext)()
        steps = [JsonlReader(str(inputs)), judge, JsonlWriter(str(out))]
        LocalPipelineExecutor(steps, logging_dir=str(out / ".logs")).run()

    return run


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder / "out", ignore_errors=True)
    return folder / "out"


def command_seconds(*words: object) -> float:
    """With its start."""
    command = [sys.executable, "-m", "jaxlm", *map(str, words)]
    return timed(partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True))[0]


def peers(given: argparse.Namespace) -> None:
    """Every pipeline writes every record. datatrove's times leave out its imports."""
    folder = given.folder
    corpus = folder / f"corpus-{given.shards}"
    seconds: dict[str, list[float]] = {}
    rules = {"lm": "--max-bits-per-byte=99", "ngrams": "--label=prose --min-probability=0"}
    for _ in range(given.rounds):
        seconds.setdefault("score", []).append(command_seconds("score", folder / "lm", corpus))
        for name, rule in rules.items():
            words = "filter", folder / name, corpus, *rule.split(), f"--out={fresh(folder)}"
            seconds.setdefault(name, []).append(command_seconds(*words, "--workers=1"))
        for name in "KenLM", "fastText":
            with contender(datatrove, name, folder) as run:
                seconds.setdefault(name, []).append(run(corpus, fresh(folder))[0])
    print(", ".join(f"{name} {statistics.median(own):.1f} s" for name, own in seconds.items()))
    for ours, theirs in ("lm", "score"), ("lm", "KenLM"), ("ngrams", "fastText"):
        print(f"The speed of {ours} against {theirs}: {ratio(seconds[ours], seconds[theirs])}")


def quality(given: argparse.Namespace) -> None:
    """The area under the ROC curve, for held-out paragraphs against damaged copies."""
    from sklearn.metrics import roc_auc_score

    folder = given.folder

    def scores(name: str, texts: str) -> list[float]:
        out = fresh(folder)
        if name in ("KenLM", "fastText"):
            datatrove(name, folder)(folder / texts, out)
        else:
            label = "prose" if name == "ngrams" else None
            jaxlm.filter_corpus(folder / name, folder / texts, out, label=label, annotate=True)
        rows = map(json.loads, gzip.decompress((out / "00000.jsonl.gz").read_bytes()).splitlines())
        if name == "lm":
            return [-row["bits_per_byte"] for row in rows]
        return [
            row["probability"] if name == "ngrams" else row["metadata"]["__label__prose"]
            for row in rows
        ]

    for name in "lm", "KenLM", "ngrams", "fastText":
        prose = scores(name, "prose")
        is_prose = [True] * len(prose) + [False] * len(prose)
        for damage in DAMAGES:
            area = roc_auc_score(is_prose, prose + scores(name, damage))
            print(f"{name}, {len(prose)} {damage} paragraphs: {area:.3f}")


def workers(given: argparse.Namespace) -> None:
    folder = given.folder
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(given.rounds):
        for count, own in seconds.items():
            words = (
                "filter",
                folder / "lm",
                folder / f"corpus-{given.shards}",
                "--max-bits-per-byte=1.5",
            )
            own.append(command_seconds(*words, f"--out={fresh(folder)}", f"--workers={count}"))
    print(
        f"One worker: {statistics.median(seconds[1]):.1f} s. Two: {ratio(seconds[2], seconds[1])}"
    )


def coordinating(model: Path, scheduler: str | None) -> Callable[..., float]:
    loaded = jaxlm.load(model)
    where = {"scheduler": scheduler} if scheduler else {"workers": 2}

    def cpu_seconds(inputs: Path, out: Path, rule: dict[str, Any]) -> float:
        start = time.process_time()
        jaxlm.filter_corpus(loaded, inputs, out, **rule, **where)
        return time.process_time() - start

    return cpu_seconds


def coordinator(given: argparse.Namespace) -> None:
    """Its own CPU time and memory, for records of five words."""
    folder = given.folder
    words = (folder / "labelled.txt").read_text(encoding="utf-8").split()
    for shards, records in (2000, 2000), (2000, 200_000), (2000, 1_000_000), (20_000, 20_000):
        texts = [" ".join(words[at : at + 5]) for at in range(records)]
        inputs = write_shards(folder / f"{shards}-{records}", texts, shards)
        for rule in {"max_bits_per_byte": 2}, {"keep": 0.5}:
            with contender(coordinating, folder / "lm", given.scheduler) as run:
                _, seconds, megabytes = run(inputs, fresh(folder), rule)
            job = f"{shards:,} shards, {records:,} records, {rule}"
            print(f"{job}: {seconds:.1f} s, {megabytes:.0f} MB")


def main() -> None:
    jobs = {job.__name__: job for job in (peers, quality, workers, coordinator)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="*", choices=jobs, default=list(jobs))
    parser.add_argument("--shards", type=int, choices=SHARDS, default=SHARDS[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scheduler", help="a Dask scheduler's address, for `coordinator`")
    given = parser.parse_args()
    print(describe_machine("onnxruntime", "datatrove"))
    if not (given.folder / "ngrams/result.json").exists():
        prepare(given.run, given.folder)
    for name in given.jobs:
        jobs[name](given)


if __name__ == "__main__":
    main()
