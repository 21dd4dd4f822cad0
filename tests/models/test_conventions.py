"""The modules and ops as a Flax user calls them."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import errors

from jaxlm.models import CBOW, GRU, LSTM, QRNN, AWDLanguageModel, Classifier, Encoder, Translator
from jaxlm.models.cells import Mogrifier
from jaxlm.ops.dropout import embedding_dropout
from jaxlm.ops.gru import gru
from jaxlm.ops.lstm import lstm
from jaxlm.ops.pooling import concat_pool
from jaxlm.ops.qrnn import qrnn
from tests.helpers import assert_close

KEY = jax.random.key(0)
SIZES = {"embedding_size": 6, "hidden_size": 9, "layers": 1}
CHANCE = np.random.default_rng(0)


def floats(*shape):
    return CHANCE.normal(0, 0.5, shape).astype(np.float32)


def whole(*shape):
    return CHANCE.integers(1, 6, shape)


def applied(module, *example, **options):
    """With random weights, so that none is zero."""
    shapes = jax.eval_shape(module.init, KEY, *example)
    variables = jax.tree.map(lambda x: floats(*x.shape), shapes)
    return lambda *arguments: module.apply(variables, *arguments, **options)


def cases():
    """A function, its arguments, each one's batch axis or None, and that of its first result.

    The batch is 2, the time 5, and every other size differs from those.
    """
    x, h, lengths, ids = floats(5, 2, 7), floats(2, 4), np.array([5, 3]), whole(2, 5)
    weights = (floats(16, 7), None), (floats(16, 4), None), (floats(16), None)
    for name, scales in ("lstm", ()), ("scaled lstm", ((floats(5, 2, 4), 1),)):
        yield (
            name,
            lambda x, h, c, *more: lstm(x, (h, c), *more)[0],
            ((x, 1), (h, 0), (h, 0), *weights, (lengths, 0), *scales),
            1,
        )
    yield (
        "gru",
        lambda *given: gru(*given)[0],
        (
            (x, 1),
            (h, 0),
            (floats(12, 7), None),
            (floats(12, 4), None),
            *[(floats(12), None)] * 2,
            (lengths, 0),
        ),
        1,
    )
    yield (
        "qrnn",
        lambda *given: qrnn(*given)[0],
        ((x, 1), (h, 0), (floats(12, 7), None), (floats(12), None), (lengths, 0)),
        1,
    )
    yield "pool", concat_pool, ((floats(2, 5, 7), 0), (lengths, 0)), 0
    for cell in LSTM(4), Mogrifier(4), GRU(4), QRNN(4, first=True):
        run = applied(cell, x)
        yield type(cell).__name__, lambda *given, run=run: run(*given)[0], ((x, 1), (lengths, 0)), 1
    model = AWDLanguageModel(11, **SIZES, adaptive_cutoffs="3")
    read = applied(model, ids)
    state = floats(2, 6), 0
    yield (
        "model",
        lambda ids, lengths, *state: read(ids, lengths, (state,)).features,
        ((ids, 0), (lengths, 0), state, state),
        0,
    )
    pair = (floats(2, 5, 6), 0), (ids, 0)
    yield "targets", applied(model, ids, method="target_log_probs"), pair, 0
    classifier = Classifier(Encoder(11, **SIZES), (3,), (0.0,))
    yield "classifier", applied(classifier, ids), ((ids, 0), (lengths, 0)), 0
    translator = Translator(11, 12, 6, 6, (8,), (8,), attention_size=7)
    sides = ids, lengths, whole(2, 4)
    yield "translator", applied(translator, *sides), [(side, 0) for side in sides], 0
    words = ids, lengths, whole(2, 4)
    yield "cbow", applied(CBOW(11, 6), *words), [(some, 0) for some in words], 0


CASES = {name: case for name, *case in cases()}


@pytest.mark.parametrize("name", CASES)
def test_batch_axes_may_be_added_or_left_out(name):
    function, arguments, out = CASES[name]

    def changed(change):
        return [x if axis is None else change(x, axis) for x, axis in arguments]

    def stacked(x, axis):
        return np.stack([x, np.flip(x, axis), x], axis)

    def second(x, axis):
        return np.take(np.asarray(x), 1, axis)

    @jax.jit
    def results(*forms):
        return [function(*form) for form in forms]

    usual, more, fewer = results(changed(lambda x, _: x), changed(stacked), changed(second))
    assert_close(more, stacked(usual, out))
    assert_close(fewer, second(usual, out))


@pytest.mark.parametrize("name", CASES)
def test_one_argument_with_an_extra_missing_or_swapped_axis_is_refused(name):
    function, arguments, _ = CASES[name]
    arrays = [x for x, _ in arguments]
    for place, x in enumerate(arrays):
        wrong = [np.expand_dims(x, axis) for axis in range(x.ndim + 1)]
        wrong += [x.take(0, axis) for axis in range(x.ndim)]
        wrong += [x.swapaxes(*pair) for pair in itertools.combinations(range(x.ndim), 2)]
        for other in wrong:
            if name == "pool" and other.shape == (2, 7, 5):  # Any time and any width would fit.
                continue
            with pytest.raises((ValueError, errors.ScopeParamShapeError)) as refusal:
                jax.eval_shape(function, *arrays[:place], other, *arrays[place + 1 :])
            assert str(refusal.value).count("(") >= 2


def test_the_loss_takes_the_features_as_the_model_gives_them():
    ids = whole(3, 3)
    model = AWDLanguageModel(11, **SIZES)
    bound = model.bind(jax.jit(model.init)(KEY, ids))
    features = bound(ids).features
    losses = -np.take_along_axis(bound.log_probs(features), ids[..., None], 2)[..., 0]
    assert_close(bound.cross_entropy(features, ids), losses.sum())
    assert_close(bound.cross_entropy(features, ids, ids > 2), losses[ids > 2].sum())
    with pytest.raises(ValueError, match=r"\(9,\).*\(3, 3, 6\)"):
        bound.cross_entropy(features, ids.ravel())
    with pytest.raises(ValueError, match="table has the shape"):
        embedding_dropout(KEY, floats(11), ids, 0.5)


def test_cbows_loss_is_word2vecs():
    params = {"embedding": floats(6, 4), "output": floats(6, 4)}
    real = np.array([True, True, False])
    context = params["embedding"][[1, 2]].mean(axis=0)
    scores = params["output"][[3, 4, 5]] @ context * [1, -1, -1]
    ids = np.array([1, 2, 0]), np.array(3), np.array([4, 5])
    assert_close(CBOW(6, 4).apply({"params": params}, *ids, real), np.logaddexp(0, -scores).sum())


@pytest.mark.parametrize("name", ["embedding", "input", "weight", "hidden", "output"])
def test_each_dropout_follows_flaxs_key_at_its_own_rate(name):
    """A dropped value passes no gradient, so the gradient's zeros show the rate."""
    sizes = {"embedding_size": 64, "layers": 1, "hidden_size": 64, "projection": name == "hidden"}
    model = Encoder(2000, **sizes, **{f"{name}_dropout": 0.3})
    ids = np.arange(2000).reshape(-1, 2)
    variables = jax.jit(model.init)(KEY, ids)

    @jax.jit
    def probe(key):
        def total(variables):
            out = model.apply(variables, ids, train=True, rngs={"dropout": key})
            return out.features.sum(), out

        gradients, out = jax.grad(total, has_aux=True)(variables)
        if name == "hidden":
            one = jax.vmap(lambda key: jax.grad(first_row)(variables, key))(
                jax.random.split(key, 30)
            )
            return one["params"]["projector"]["weight"]
        if name == "weight":
            return gradients["params"]["layer_0"]["hidden_weight"]
        return out.features if name == "output" else gradients["params"]["embedding"]

    def first_row(variables, key):
        return model.apply(variables, ids[:1], rngs={"dropout": key}).features.sum()

    first, again, other = (probe(jax.random.key(seed)) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.04)
    with pytest.raises(errors.InvalidRngError):
        model.apply(variables, ids, train=True)


def test_train_false_drops_nothing_even_with_a_key():
    ids = whole(2, 5)
    model = Classifier(Encoder(11, **SIZES, weight_dropout=0.5), (3,), (0.5,))
    variables = jax.jit(model.init)(KEY, ids)

    @jax.jit
    def results():
        keyed = (
            model.apply(variables, ids, train=on, rngs={"dropout": KEY}) for on in (False, True)
        )
        return model.apply(variables, ids), *keyed

    plain, off, on = results()
    assert (plain == off).all() and (plain != on).all()


@pytest.mark.parametrize("cell", [LSTM(4, 0.5), GRU(4, 0.5), QRNN(4, 0.5, first=True)], ids=str)
def test_a_cell_is_the_same_under_flaxs_rnn_and_keeps_bfloat16(cell):
    x = floats(5, 2, 7)
    layer = nn.RNN(cell, time_major=True, split_rngs={"params": False, "dropout": False})

    @jax.jit
    def results():
        variables = layer.init(KEY, x)
        own = {"params": variables["params"]["cell"]}
        dropped = layer.apply(variables, x, rngs={"dropout": KEY})
        narrow = layer.apply(variables, jnp.bfloat16(x)), cell.apply(own, jnp.bfloat16(x))[0]
        return cell.apply(own, x)[0], layer.apply(variables, x), dropped, narrow

    wanted, stepped, dropped, narrow = results()
    assert_close(stepped, wanted)
    assert (dropped[1:] != stepped[1:]).any()
    for outputs in narrow:
        assert outputs.dtype == jnp.bfloat16
        assert_close(np.float32(outputs), wanted, 0.02)


def test_a_module_trains_inside_an_nnx_model():
    # Some releases of Flax cannot import it under the newest JAX.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    ids = whole(2, 5)
    module = AWDLanguageModel(11, **SIZES, weight_dropout=0.5)
    model = nnx.bridge.ToNNX(module, rngs=nnx.Rngs(0, dropout=1)).lazy_init(ids)

    @nnx.jit
    @nnx.grad
    def gradients(model):
        return model(model(ids, train=True).features, ids, method="cross_entropy")

    first, second = (gradients(model)["layer_0"]["hidden_weight"][...] for _ in range(2))
    assert 0.3 < np.mean(first == 0) < 0.7 and ((first == 0) != (second == 0)).any()
