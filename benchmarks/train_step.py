"""The whole training step, on the CPU, beside PyTorch: five dropouts, both penalties, clipping and AdamW."""

import os
import statistics
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import contender, describe_machine

VOCABULARY, ROUNDS = 10_000, 9
SIZES = {  # Embedding, hidden, layers, batch, bptt; and the steps in a round.
    "small": ((200, 256, 2, 20, 35), 8),
    "paper": ((400, 1150, 3, 20, 70), 1),
}
_KEYS = ("model.embedding_size", "model.hidden_size", "model.layers", "train.batch_size", "train.bptt")


def _setting(size: str) -> tuple[Any, np.ndarray]:
    config = jaxlm.get_config("awd", {**dict(zip(_KEYS, SIZES[size][0], strict=True)), "model.unigram_bias": False})
    shape = config.train.batch_size, config.train.bptt + 1
    return config, np.random.default_rng(0).integers(VOCABULARY, size=shape, dtype=np.int32)


def ours(size: str) -> Callable[[], None]:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from jaxlm.tasks.awd import StreamTask
    from jaxlm.tasks.language_model import make_model
    from jaxlm.training.devices import Devices
    from jaxlm.training.runner import Runner
    from jaxlm.training.task import Stage

    config, ids = _setting(size)
    batch = {"inputs": ids[:, :-1], "targets": ids[:, 1:], "lengths": np.full(len(ids), config.train.bptt, np.int32)}
    batches: Any = SimpleNamespace(shapes=np.array([ids[:, 1:].shape]), rate_scales=[1], read=lambda *_: batch)
    task: Any = StreamTask(config, make_model(config.model, VOCABULARY), {})
    task.train_batches = lambda epoch: batches
    runner = Runner(Stage("train", task, config.optim, 1), config, Devices())
    runner.start(runner.new_state(runner.new_params()))

    def steps() -> None:
        reports = [runner.advance(batches, 0, step, 1e-3, 0.8) for step in range(SIZES[size][1])]
        runner.devices.fetch(reports[-1])

    return steps


def pytorch(size: str) -> Callable[[], None]:
    import torch

    from benchmarks.torch_awd import TorchAWD

    config, array = _setting(size)
    ids, model = torch.tensor(array.T.copy()).long(), TorchAWD(VOCABULARY, config.model.to_dict())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, (0.8, 0.99), weight_decay=0.1, fused=True)
    state = [None] * config.model.layers

    def steps() -> None:
        for _ in range(SIZES[size][1]):
            optimizer.zero_grad()
            _, loss, state[:] = model.losses(ids[:-1], ids[1:], state)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.optim.clip, foreach=True)
            optimizer.step()

    return steps


def main() -> None:
    print(describe_machine("jax", "torch"))
    print("size\tjaxlm tokens/s\tPyTorch tokens/s\tspeed ratio (range)\tjaxlm MB\tPyTorch MB\tmemory ratio")
    for size, ((*_, rows, length), steps) in SIZES.items():
        with contender(ours, size) as a, contender(pytorch, size) as b:
            rounds = [(a(), b()) for _ in range(2 + ROUNDS)][2:]
        speeds = [rows * length * steps / statistics.median(pair[side][0] for pair in rounds) for side in (0, 1)]
        ratios = sorted(theirs[0] / mine[0] for mine, theirs in rounds)
        mine, theirs = (result[2] for result in rounds[-1])
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{size}\t{speeds[0]:,.0f}\t{speeds[1]:,.0f}\t{ratio}\t{mine:,.0f}\t{theirs:,.0f}\t{mine / theirs:.2f}")


if __name__ == "__main__":
    main()
