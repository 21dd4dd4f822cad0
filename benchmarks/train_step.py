"""The whole training step beside PyTorch's: five dropouts, both penalties, clipping and AdamW, on a
GPU if any.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import contender, describe_machine, peak_gigaflops, ratio, torch_device

VOCABULARY = 10_000
SIZES = {  # Cell, embedding, hidden, layers, batch, bptt; and the steps in a round on a CPU.
    "lstm-small": (("lstm", 200, 256, 2, 20, 35), 6),
    "lstm-paper": (("lstm", 400, 1150, 3, 20, 70), 1),
    "qrnn-small": (("qrnn", 200, 256, 2, 20, 35), 6),
    "qrnn-paper": (("qrnn", 400, 1550, 4, 20, 70), 1),
}
_KEYS = (
    "model.cell",
    "model.embedding_size",
    "model.hidden_size",
    "model.layers",
    "train.batch_size",
    "train.bptt",
)
_PAPERS_SHAPE: dict[str, Any] = {
    "model.projection": False,
    "model.context": False,
    "model.unigram_bias": False,
    "model.lock_masks": True,
}
_PAPERS_SHAPE |= {"optim.average": "off"}


def _setting(size: str) -> tuple[Any, np.ndarray]:
    config = jaxlm.get_config("awd", dict(zip(_KEYS, SIZES[size][0], strict=True)) | _PAPERS_SHAPE)
    shape = config.train.batch_size, config.train.bptt + 1
    return config, np.random.default_rng(0).integers(VOCABULARY, size=shape, dtype=np.int32)


def ours(size: str, bfloat16: bool) -> Callable[[int], float]:
    """The work returns the accelerator's peak megabytes, or 0."""
    import jax

    from jaxlm.backends.jax.language_model import make_model
    from jaxlm.runs.setup import Setup
    from jaxlm.tasks.lm.task import LanguageSettings, StreamTask
    from jaxlm.training.devices import Devices
    from jaxlm.training.runner import Runner
    from jaxlm.training.task import Stage

    config, ids = _setting(size)
    config.train.precision = "bfloat16" if bfloat16 else "float32"
    batch = {
        "inputs": ids[:, :-1],
        "targets": ids[:, 1:],
        "lengths": np.full(len(ids), config.train.bptt, np.int32),
    }
    batches: Any = SimpleNamespace(
        shapes=np.array([ids[:, 1:].shape]), rate_scales=[1], read=lambda *_: batch
    )
    task: Any = StreamTask(LanguageSettings.of(config), make_model(config.model, VOCABULARY), {})
    task.train_batches = lambda epoch: batches
    runner = Runner(
        Stage("train", task, config.optim, 1), Setup(config).settings, Devices(jax.devices()[:1])
    )
    runner.try_batch(runner.new_state(runner.new_params()), batches, 0)

    def steps(count: int) -> float:
        runner.devices.fetch(
            [runner.advance(batches, 0, step, 1e-3, 0.8) for step in range(count)][-1]
        )
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e6

    return steps


def pytorch(size: str, bfloat16: bool) -> Callable[[int], float]:
    import torch

    from benchmarks.torch_awd import TorchAWD

    config, array = _setting(size)
    device = torch_device()
    ids = torch.tensor(array.T.copy()).long().to(device)
    model = TorchAWD(VOCABULARY, config.model.to_dict()).to(device)
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-3, (0.8, 0.99), weight_decay=0.1, fused=True
    )
    state = [None] * config.model.layers

    def steps(count: int) -> float:
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
                _, loss, state[:] = model.losses(ids[:-1], ids[1:], state)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.optim.clip, foreach=True)
            optimizer.step()
        loss.item()
        return torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else 0

    return steps


def flops_per_token(cell: str, width: int, hidden: int, layers: int) -> int:
    """Of the matrix products, forwards and backwards."""
    sizes = list(itertools.pairwise([width, *[hidden] * (layers - 1), width]))
    weights = sum(4 * (a + b) * b if cell == "lstm" else 3 * a * b for a, b in sizes)
    return 6 * (weights + (cell == "qrnn") * 3 * width * sizes[0][1] + VOCABULARY * width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--no-bfloat16", action="store_true", help="as on a processor that would emulate it"
    )
    arguments = parser.parse_args()
    on_gpu = torch_device() == "cuda"
    print(describe_machine("jax", "torch"))
    print(
        "size\tprecision\ttokens/s: "
        "jaxlm, PyTorch\tspeed ratio (range)\tshare of float32 peak\tMB: jaxlm, PyTorch"
    )
    for size, bfloat16 in itertools.product(
        arguments.sizes, (False, True)[: 2 - arguments.no_bfloat16]
    ):
        (*shape, rows, length), steps = SIZES[size]
        steps = 50 if on_gpu else steps
        with contender(ours, size, bfloat16) as mine, contender(pytorch, size, bfloat16) as theirs:
            rounds = [(mine(steps), theirs(steps)) for _ in range(1 + arguments.rounds)][1:]
        times = [[turn[side][0] for turn in rounds] for side in (0, 1)]
        speeds = [rows * length * steps / statistics.median(seconds) for seconds in times]
        share = speeds[0] * flops_per_token(*shape) / 1e9 / peak_gigaflops()  # type: ignore[arg-type]
        memory = ", ".join(f"{accelerator or host:,.0f}" for _, accelerator, host in rounds[-1])
        figures = (
            ", ".join(f"{speed:,.0f}" for speed in speeds),
            ratio(*times),
            f"{share:.1%}",
            memory,
        )
        print(size, "bfloat16" if bfloat16 else "float32", *figures, sep="\t", flush=True)


if __name__ == "__main__":
    main()
