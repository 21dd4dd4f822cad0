"""Prints the losses of the trainer, and of the manual's two loops on the same weights and batches.

python -m tests.models.own_loop, in a folder with corpus.txt
"""

import json

import jax
import numpy as np

import jaxlm
from jaxlm.runs.setup import Setup
from jaxlm.training.devices import make_devices
from jaxlm.training.runner import Runner
from tests.helpers import PLAIN_LM, ROOT
from tests.manual.pages import samples

STEPS = range(1, 21)  # An epoch's first window has a length of its own.


def main():
    jitted, mapped, *_ = samples((ROOT / "docs/flax.md").read_text(encoding="utf-8"))
    assert len(jitted.code.splitlines()) <= 50
    keys = {"data.train": "corpus.txt", "train.follow_corpus": False, "model.projection": False}
    keys |= {"model.embedding_size": 32, "model.hidden_size": 64, "model.layers": 2}
    keys |= {"train.batch_size": 8, "train.bptt": 5, "train.embedding_rate": 1.0}
    keys |= {"train.rotate_columns": False}  # Or an input may not be the last target.
    keys |= {"optim.name": "adam", "optim.weight_decay": 0.0, "optim.beta2": 0.999}
    setup = Setup(jaxlm.get_config("awd", keys | PLAIN_LM | {"optim.average": "off"}))
    (stage,) = setup.plan().stages
    runner = Runner(stage, setup.settings, make_devices("jit"))
    first = jax.device_get(runner.new_params())
    batches = stage.task.train_batches(0)
    read = [batches.read(index, range(8)) for index in STEPS]
    windows = [np.c_[batch["inputs"][:, :1], batch["targets"]] for batch in read]

    losses = {}
    page = {"model": stage.task.model, "params": first, "windows": windows, "ROWS": 8, "BPTT": 5}
    imports, _, rest = jitted.code.partition("ROWS, BPTT")
    loops = {"jit": imports + rest[rest.index("schedule =") :], "pmap": mapped.code}
    for name, code in loops.items():
        page |= {"params": first, "losses": losses.setdefault(name, [])}
        recording = code.replace("(number))\n", "(number)); losses.append(float(loss))\n")
        exec(recording.replace("keys)\n", "keys); losses.append(float(loss))\n"), page)
    runner.start(runner.new_state(first))
    for number, index in enumerate(STEPS):
        metrics = runner.advance(batches, index, number, float(page["schedule"](number)), 0.9)
        losses.setdefault("trainer", []).append(float(metrics.sums["loss"]) / 40)
    print(json.dumps(losses | {"devices": page["devices"]}))


if __name__ == "__main__":
    main()
