"""The model against the float64 reference and against PyTorch, with the same weights and masks."""

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.backends.jax.language_model import make_model
from jaxlm.formats.pytorch import state_dict
from jaxlm.models import Encoder
from jaxlm.models.encoder import cells_of
from jaxlm.ops.dropout import Noise, WeakNoise
from jaxlm.tasks.lm.task import LanguageSettings, StreamTask
from tests.helpers import assert_close, masks_for
from tests.reference import awd as reference

VOCAB, KEY, ROWS = 9, jax.random.key(3), np.arange(4)


def build(lengths, **settings):
    sizes = {"embedding_size": 3, "hidden_size": 4, "layers": 2, "unigram_bias": False}
    config = jaxlm.get_config(
        "awd:ptb", {f"model.{key}": value for key, value in (sizes | settings).items()}
    )
    task, random = (
        StreamTask(LanguageSettings.of(config), make_model(config.model, VOCAB), {}),
        np.random.default_rng(0),
    )
    shapes = jax.eval_shape(lambda: (task.init(KEY), task.initial_carry(4)))
    params, state = jax.tree.map(
        lambda x: random.normal(0, 0.7, x.shape).astype(np.float32), shapes
    )
    ids = random.integers(VOCAB, size=(4, 6))
    task.config = config  # For the reference and the peer.
    return (
        task,
        params,
        state,
        {"inputs": ids[:, :-1], "targets": ids[:, 1:], "lengths": np.array(lengths)},
    )


def ours(task, params, state, batch):
    def objective(params):
        sums, carry = task.loss(params, state, batch, KEY, ROWS)
        means = {term: sums[term] / task.counts(batch)[term] for term in task.terms}
        noise = (
            WeakNoise.of(Noise(KEY, ROWS), batch["strength"][0])
            if "strength" in batch
            else Noise(KEY, ROWS)
        )
        out = task.model.apply({"params": params}, batch["inputs"], batch["lengths"], state, noise)
        return sum(means.values()), (means["loss"], carry, out.undropped)

    (total, (loss, carry, outputs)), gradients = jax.jit(
        jax.value_and_grad(objective, has_aux=True)
    )(params)
    return loss, total, outputs, carry, gradients


@pytest.mark.parametrize(
    "settings",
    [
        {"cell": "lstm"},
        {
            "cell": "lstm",
            "layers": 3,
            "tie_weights": False,
            "output_bias": False,
            "alpha_on_dropped": False,
        },
        {"cell": "gru"},
        {"cell": "mogrifier", "context": True, "context_dropout": 0.5},
        {"cell": "lstm", "layers": 1, "projection": True},
        {"cell": "lstm", "layers": 1, "projection": True, "context": True, "lock_masks": False},
        {"cell": "qrnn"},
        {"cell": "qrnn", "zoneout": 0.3, "adaptive_cutoffs": "3,6"},
    ],
    ids=str,
)
def test_outputs_loss_and_every_gradient_match_the_reference(settings, set_sizes):
    set_sizes(chunk_logits=1, chunk_tokens=3)
    task, params, state, batch = build([5, 3, 1, 0], **settings)
    model, cutoffs = task.config.model, task.model.cutoffs
    if not model.lock_masks:
        batch["strength"] = np.float32([0.5, 0.5, 0.5, 0])
    loss, total, outputs, carry, gradients = ours(task, params, state, batch)
    masks = masks_for(model, params, Noise(KEY, ROWS), 5, 1.0 if model.lock_masks else 0.5)
    wide = jax.tree.map(np.float64, params)
    for row, length in enumerate(batch["lengths"]):
        ids, first = (
            batch["inputs"][row, :length],
            [tuple(part[row] for part in layer) for layer in state],
        )
        _, wanted, last = (
            reference.features_of(wide, model, ids, state, masks, row)
            if length
            else (0, ids, first)
        )
        assert_close(outputs[row, :length].ravel(), wanted.ravel())
        assert_close([tuple(part[row] for part in layer) for layer in carry], last)
    assert_close((loss, total), reference.losses(wide, model, batch, state, masks, cutoffs))
    assert_close(
        gradients,
        reference.gradient(
            lambda p: reference.losses(p, model, batch, state, masks, cutoffs)[1], wide
        ),
    )

    sums, _ = jax.jit(task.loss)(params, state, batch, None, ROWS)
    assert set(sums) == {"loss"}
    assert_close(sums["loss"] / 9, reference.losses(wide, model, batch, state, None, cutoffs)[0])


@pytest.mark.parametrize(
    ("cell", "extras"), [("lstm", False), ("lstm", True), ("gru", False), ("qrnn", False)]
)
def test_outputs_loss_and_every_gradient_match_pytorch(cell, extras):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_awd import TorchAWD

    task, params, state, batch = build(
        [5] * 4, cell=cell, projection=extras, context=extras, lock_masks=not extras
    )
    loss, total, outputs, _, gradients = ours(task, params, state, batch)
    peer = TorchAWD(VOCAB, task.config.model.to_dict())
    peer.load_state_dict(jax.tree.map(torch.tensor, state_dict(params, cells_of(task.model))))
    masks = jax.tree.map(torch.tensor, masks_for(task.config.model, params, Noise(KEY, ROWS), 5))
    start = [
        layer if cell == "lstm" else layer[0]
        for layer in jax.tree.map(lambda x: torch.tensor(x[None]), state)
    ]
    if cell == "qrnn":
        start = [(torch.tensor(layer[0]), torch.tensor(layer[-1])) for layer in state]
    if extras:
        start[-1] = torch.tensor(state[-1][0])
    inputs, targets = torch.tensor(batch["inputs"].T), torch.tensor(batch["targets"].T)
    their_loss, their_total, _ = peer.losses(inputs, targets, start, masks)
    their_total.backward()
    assert_close((loss, total), (their_loss.item(), their_total.item()))
    assert_close(outputs.swapaxes(0, 1), peer(inputs, start, masks)[1].detach().numpy())
    for name, parameter in peer.named_parameters():
        mine = name.replace("bias_hh", "bias_ih") if cell == "lstm" else name
        assert_close(state_dict(gradients, cells_of(task.model))[mine], parameter.grad.numpy())


@pytest.mark.parametrize("name", ["embedding", "input", "weight", "hidden", "output"])
def test_each_dropout_acts_in_training_and_is_off_in_evaluation(name):
    ids, lengths = np.arange(20).reshape(4, 5) % VOCAB, np.full(4, 5)
    plain = Encoder(VOCAB, embedding_size=4, hidden_size=6, layers=2)
    dropping, state = plain.clone(**{f"{name}_dropout": 0.5}), plain.initial_state(4)
    params = jax.jit(plain.init)(KEY, ids, lengths, state)
    wanted = jax.jit(plain.apply)(params, ids, lengths, state).features
    np.testing.assert_array_equal(
        jax.jit(dropping.apply)(params, ids, lengths, state).features, wanted
    )
    assert not np.allclose(
        jax.jit(dropping.apply)(params, ids, lengths, state, Noise(KEY, ROWS)).features, wanted
    )


def test_a_bidirectional_encoder_matches_pytorch_on_padded_rows():
    torch = pytest.importorskip("torch")
    encoder, lengths = (
        Encoder(VOCAB, embedding_size=6, layers=1, bidirectional=True),
        np.array([5, 2]),
    )
    ids, state = np.arange(10).reshape(2, 5) % VOCAB, encoder.initial_state(2)
    out, variables = jax.jit(encoder.init_with_output)(KEY, ids, lengths, state)
    params, peer = jax.device_get(variables["params"]), torch.nn.LSTM(6, 3, bidirectional=True)
    for key, ending in (("layer_0", ""), ("reverse_layer_0", "_reverse")):
        for name, value in state_dict(
            {"embedding": params["embedding"], "layer_0": params[key]}, cells_of(encoder)
        ).items():
            if name.startswith("rnns"):
                getattr(peer, name.removeprefix("rnns.0.") + ending).data = torch.tensor(value)
    for row, length in enumerate(lengths):
        wanted, _ = peer(torch.tensor(params["embedding"][ids[row, :length]]))
        assert_close(out.features[row, :length], wanted.detach().numpy())
