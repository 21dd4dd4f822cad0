"""Measure the README's table and those of docs/benchmarks.md, and write them into both pages.

Run it from the checkout. Each benchmark has one core. The same command resumes a stopped run, so
delete FOLDER to measure afresh.
"""

import argparse
import json
import os
import queue
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import pages
from benchmarks.harness import Bench, Figures, contender, on_core
from jaxlm.files import write_json

# Each is a module with a function `measure`. The README's rows come in this order.
JOBS = (
    "training",
    "scoring",
    "rescoring",
    "ctc_decoding",
    "suggesting",
    "classification",
    "word_vectors",
    "translation",
    "train_step",
    "verbs",
)
PACKAGES = "jax", "onnxruntime", "torch", "kenlm", "pyctcdecode", "scikit-learn", "gensim"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder of public corpora")
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    given = parser.parse_args()
    if not shutil.which("lmplz"):
        sys.exit("KenLM's lmplz is not on the path; build it, as docs/benchmarks.md says")
    os.environ["JAX_PLATFORMS"] = "cpu"
    bench = Bench(given.data.resolve(), given.folder.resolve())
    bench.folder.mkdir(parents=True, exist_ok=True)
    cores = sorted(os.sched_getaffinity(0))[:2] if hasattr(os, "sched_getaffinity") else [0]
    free: queue.Queue[int] = queue.Queue()
    for core in cores:
        free.put(core)

    def measured(job: str, work: str, *arguments: object) -> object:
        path = bench.folder / f"{job}.json"
        if not path.exists():
            core = free.get()
            print(f"Measuring: {job}", file=sys.stderr)
            try:
                with contender(on_core, core, work) as run:
                    write_json(path, run(*arguments)[1])
            finally:
                free.put(core)
        return json.loads(path.read_bytes())

    machine = str(measured("machine", "benchmarks.harness:describe_machine", *PACKAGES))
    with ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(lambda job: measured(job, f"benchmarks.{job}:measure", bench), given.only))
    paths = [bench.folder / f"{job}.json" for job in JOBS]
    figures = [Figures(*json.loads(path.read_bytes())) for path in paths if path.exists()]
    print(pages.write(machine, figures, is_whole=len(figures) == len(JOBS)))


if __name__ == "__main__":
    main()
