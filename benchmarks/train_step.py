"""The whole training step beside PyTorch's: five dropouts, both penalties, clipping and AdamW.

Run alone, as `python -m benchmarks.train_step`, it uses every core, or a GPU if there is one.
"""

import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import (
    Bench,
    Figures,
    describe_machine,
    peak_gigaflops,
    race,
    ratio,
    torch_device,
)
from benchmarks.pages import markdown

VOCABULARY = 10_000
ROUNDS = 5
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


def measure(bench: Bench | None = None) -> Figures:
    peak = peak_gigaflops()
    header = "tokens a second", "speed ratio", "share of the float32 peak", "MB", "PyTorch's MB"
    table = [["model", "precision", *header]]
    for size, precision in itertools.product(SIZES, ("float32", "bfloat16")):
        (cell, width, hidden, layers, rows, length), steps = SIZES[size]
        steps = 50 if torch_device() == "cuda" else steps
        sides = {side.__name__: (side, size, precision == "bfloat16") for side in (ours, pytorch)}
        mine, theirs = race(sides, [steps] * (1 + ROUNDS)).values()
        speed = rows * length * steps / mine.median
        share = speed * flops_per_token(cell, width, hidden, layers) / 1e9 / peak
        memory = (f"{side.results[-1] or side.megabytes:,.0f}" for side in (mine, theirs))
        lead = ratio(mine.seconds, theirs.seconds)
        table.append([size, precision, f"{speed:,.0f}", lead, f"{share:.0%}", *memory])
    leads = sorted(float(row[3].split()[0]) for row in table[1:])
    said = f"{leads[0]:.1f} to {leads[-1]:.1f} times the speed"
    return Figures({"train-step": table}, [["an LSTM's or QRNN's training step", said, "PyTorch"]])


if __name__ == "__main__":
    print(describe_machine("jax", "torch"))
    print(markdown(measure().tables["train-step"]))
