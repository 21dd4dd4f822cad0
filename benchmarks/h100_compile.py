"""What XLA's GPU compiler makes of each training step, for an H100 that need not be there.

Nothing is run or tuned.

pip install --no-deps --target PLUGIN jax-cuda12-pjrt==V jax-cuda12-plugin==V nvidia-cuda-nvcc-cu12
python -m benchmarks.h100_compile PLUGIN

V is JAX's version.
"""

import argparse
import collections
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

_TEXT = {"data.train": "text.txt", "data.min_count": 1}
# The default for a large corpus.
_FULL_SIZE = _TEXT | {"model.hidden_size": 768, "train.batch_size": 64}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "awd": ("awd", _FULL_SIZE),
    "ptb": ("awd:ptb", _TEXT | {"train.random_lengths": False}),
    "adaptive": ("awd", _FULL_SIZE | {"model.cell": "qrnn", "model.adaptive_cutoffs": "1000,4000"}),
    "sentence_lm": ("sentence_lm", _TEXT),
    "classifier": (
        "classifier",
        {"data.train": "table.tsv", "model.ngrams": False, "model.positions": 35},
    ),
    "cbow": ("cbow", _TEXT | {"train.epoch_steps": 1}),
    "seq2seq": ("seq2seq", {"data.train": "text.txt,text.txt"}),
}
_H100 = """platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 8 } runtime_version { major: 12 minor: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84978434048 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}"""
_COLUMNS = (
    "case, GPUs, batch, launches, per time step, "
    "open loops, branches, MB, exchanges, of them in loops"
)


def write_data(folder: Path) -> None:
    """Lines of 5 to 40 words, from 10,000."""
    random = np.random.default_rng(0)
    words = np.array(
        ["".join(f"{chr(97 + int(digit))}z" for digit in str(number)) for number in range(10_000)]
    )
    lines = [" ".join(random.choice(words, length)) for length in random.integers(5, 41, 6000)]
    (folder / "text.txt").write_text("".join(f"{line}\n" for line in lines))
    (folder / "table.tsv").write_text(
        "text\tlabel\n" + "".join(f"{x}\tc{i % 4}\n" for i, x in enumerate(lines))
    )


def tally(program: str) -> collections.Counter[str]:
    """What one call of a compiled program does.

    An open loop counts for one turn, and a branch goes the longest way.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", program, re.M | re.S))

    def visit(name: str, times: int, in_loop: bool) -> collections.Counter[str]:
        found: collections.Counter[str] = collections.Counter()
        for kind, rest in re.findall(r"^.*?[})\]] ([a-z-]+)\((.*)$", bodies[name], re.M):
            if kind == "while":
                turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                found["open loops"] += times * (not turns)
                found += visit(
                    re.findall(r"body=%([\w.-]+)", rest)[0],
                    times * int(turns[1] if turns else 1),
                    True,
                )
            elif kind == "conditional":
                ways = [
                    visit(way, times, in_loop)
                    for way in re.findall(r"%([\w.-]+)", rest)
                    if way in bodies
                ]
                found += max(ways, key=lambda way: way["launches"]) + collections.Counter(
                    branches=times
                )
            elif kind in ("call", "async-start"):
                found += visit(
                    re.findall(r"(?:to_apply|calls)=%([\w.-]+)", rest)[0], times, in_loop
                )
            elif re.fullmatch(
                r"(all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(-start)?",
                kind,
            ):
                found.update({"launches": times, "exchanges": times, "in loops": times * in_loop})
            elif kind in ("fusion", "custom-call", "copy", "sort"):
                found["launches"] += times
        return found

    return visit(re.findall(r"^ENTRY %([\w.-]+)", program, re.M)[0], 1, False)


def compile_step(case: str, count: int, keys: dict[str, str]) -> tuple[Any, np.ndarray]:
    """The last stage's step on its largest batch, and that batch's shape."""
    from jax.experimental import topologies

    import jaxlm
    from jaxlm.runs.setup import Setup
    from jaxlm.training.devices import Devices
    from jaxlm.training.runner import Runner, place_shard

    class Absent(Devices):
        @staticmethod
        def _place(tree: Any, mesh: Any, spec: Any) -> Any:
            return tree

    gpus = Absent(
        topologies.get_topology_desc(
            "h100", "cuda", target_config=_H100, topology=f"1x1x{count}"
        ).devices
    )
    with mock.patch("jax.default_backend", lambda: "gpu"):
        setup = Setup(jaxlm.get_config(CASES[case][0], CASES[case][1] | keys))
        runner = Runner(setup.plan().stages[-1], setup.settings, gpus)
        runner.set_carry()
        batches = runner.stage.task.train_batches(0)
        largest = int(batches.shapes.prod(axis=1).argmax())
        shard = place_shard(gpus, batches, largest, runner.parts)
        inputs = runner._inputs(1, 1, 0.9, 1)
        traced = runner.compiled.trace(runner.state_shapes(), runner.carry, shard, inputs)
    return traced.lower(lowering_platforms=("cuda",)).compile(
        {"xla_gpu_autotune_level": 0}
    ), batches.shapes[largest]


def report(given: argparse.Namespace) -> None:
    # The carried state is not placed on the absent GPUs.
    warnings.filterwarnings("ignore", "Some donated buffers")
    for case in given.cases:
        for count in given.gpus:
            compiled, (rows, length) = compile_step(
                case, count, dict(key.split("=", 1) for key in given.set)
            )
            found = tally(compiled.as_text())
            megabytes = compiled.memory_analysis().temp_size_in_bytes / 1e6
            row = [
                case,
                count,
                f"{rows} × {length}",
                found["launches"],
                f"{found['launches'] / length:.1f}",
            ]
            row += [
                found["open loops"],
                found["branches"],
                round(megabytes),
                found["exchanges"],
                found["in loops"],
            ]
            print(*row, sep="\t", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("plugin", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--gpus", nargs="+", type=int, default=[1, 4])
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys, for every case"
    )
    parser.add_argument("--in-child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.in_child:  # The plugin and XLA's flags must be set before Python starts.
        return report(given)
    print(_COLUMNS.replace(", ", "\t"), flush=True)
    plugin = given.plugin.resolve()
    script = Path(__file__).resolve()
    xla = f"--xla_gpu_cuda_data_dir={plugin}/nvidia/cuda_nvcc "
    xla = (xla + os.environ.get("XLA_FLAGS", "")).strip()
    flags = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": xla}
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        flags |= {
            "PYTHONPATH": f"{script.parents[1]}{os.pathsep}{plugin}",
            "JAXLM_CACHE": f"{folder}/cache",
        }
        command = [sys.executable, "-P", str(script), *sys.argv[1:], "--in-child"]
        subprocess.run(command, cwd=folder, env=os.environ | flags, check=True)


if __name__ == "__main__":
    main()
