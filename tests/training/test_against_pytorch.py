import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.formats.pytorch import state_dict
from jaxlm.models.encoder import cells_of
from jaxlm.ops.dropout import Noise
from jaxlm.runs.setup import Setup
from tests.helpers import assert_close, last_arrays, masks_for, metrics

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("reference", {"optim.weight_decay": 0.01, "optim.learning_rate": 0.02}),
        (
            "ptb",
            {"optim.weight_decay": 0.01, "optim.learning_rate": 2.0, "train.random_lengths": False},
        ),
    ],
    ids=["one-cycle Adam, random lengths", "SGD"],
)
def test_twenty_whole_steps_follow_pytorch(preset, overrides, corpus, tmp_path):
    from benchmarks.torch_awd import TorchAWD

    sizes = {"model.embedding_size": 6, "model.hidden_size": 8, "model.layers": 2, "train.bptt": 10}
    run = {
        "data.dir": corpus,
        "train.batch_size": 2,
        "train.max_steps": 20,
        "train.log_every": 1,
        "optim.clip": 0.12,
    }
    config = jaxlm.get_config(f"awd:{preset}", sizes | run | overrides)
    jaxlm.train(config, tmp_path)

    task = Setup(config).plan().stages[0].task
    params = jax.device_get(jax.jit(task.init)(jax.random.fold_in(jax.random.key(0), 0)))
    peer = TorchAWD(len(params["embedding"]), config.model.to_dict())
    peer.load_state_dict(jax.tree.map(torch.tensor, state_dict(params, cells_of(task.model))))
    # We have one bias, not two.
    trained = {name: p for name, p in peer.named_parameters() if "bias_hh" not in name}
    rate = config.optim.learning_rate
    if preset == "reference":
        optimizer = torch.optim.Adam(trained.values(), betas=(0.8, 0.99), weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, rate, 20, base_momentum=0.7, max_momentum=0.8
        )
    else:
        optimizer = torch.optim.SGD(trained.values(), rate, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    batches, state, losses, norms = task.train_batches(0), [None, None], [], []
    for index in range(20):
        batch = batches.read(index, range(2))
        length = batch["lengths"][0]
        inputs, targets = (
            torch.tensor(batch[key][:, :length].T).long() for key in ("inputs", "targets")
        )
        noise = Noise(jax.random.fold_in(jax.random.key(0), index + 1), np.arange(2))
        masks = jax.tree.map(torch.tensor, masks_for(config.model, params, noise, length))
        peer.zero_grad()
        loss, total, state = peer.losses(inputs, targets, state, masks)
        total.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(trained.values(), 0.12).item())
        optimizer.param_groups[0]["lr"] *= length / 10
        optimizer.step()
        schedule.step()
        losses.append(loss.item())

    assert max(norms) > 0.12
    assert_close([record["loss"] for record in metrics(tmp_path, "train")], losses)
    assert_close([record["gradient_norm"] for record in metrics(tmp_path, "train")], norms, 1e-4)
    ours = state_dict(last_arrays(tmp_path)["weights"], cells_of(task.model))
    assert_close(
        {name: ours[name] for name in trained},
        {n: p.detach().numpy() for n, p in trained.items()},
        1e-4,
    )
