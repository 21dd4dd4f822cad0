"""The translator against the float64 reference and PyTorch, and its search against slower ones."""

import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.inference.translator.beam import Decoding
from jaxlm.inference.translator.search import Searcher
from jaxlm.ops import decoder
from jaxlm.tasks.seq2seq.task import Seq2SeqTask
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.pairs import PairProcessors
from jaxlm.text.tokenizers.rules import Tokenizer
from tests.helpers import assert_close
from tests.reference import seq2seq as reference
from tests.reference.awd import gradient

KEY, ROWS = jax.random.key(3), np.arange(3)
SOURCE, TARGET = Vocabulary.build("wxyz", [4, 3, 2, 1]), Vocabulary.build("ab", [2, 1]).with_start()
UNEQUAL = {
    "encoder_units": "4,3",
    "decoder_units": "2,4",
    "tie_weights": False,
    "projection_size": 2,
}


def build(**settings):
    sizes = {
        "source_embedding_size": 2,
        "embedding_size": 3,
        "attention_size": 2,
        "embedding_scale": 1.5,
    }
    sizes |= {"encoder_units": "4", "decoder_units": "4", "unigram_bias": False}
    config = jaxlm.get_config(
        "seq2seq", {f"model.{key}": value for key, value in (sizes | settings).items()}
    )
    processors = PairProcessors(
        TextProcessor(Tokenizer(), SOURCE), TextProcessor(Tokenizer(), TARGET)
    )
    task = Seq2SeqTask(config, Searcher(processors, DataSettings.of(config), 1), {})
    random = np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: random.normal(0, 0.8, x.shape).astype(np.float32), jax.eval_shape(task.init, KEY)
    )
    ids = random.integers(len(TARGET), size=(3, 5))
    batch = {
        "source": random.integers(len(SOURCE), size=(3, 4)),
        "source_lengths": np.array([2, 4, 0]),
    }
    task.config = config  # For the reference and the peer.
    return (
        task,
        params,
        batch | {"inputs": ids[:, :-1], "targets": ids[:, 1:], "lengths": np.array([4, 2, 0])},
    )


@pytest.fixture(params=["chosen", "jax"])
def backend(request):
    """A function from a task and its weights to onnxruntime's backend, or to JAX's."""
    return lambda task, params: getattr(task.backends, request.param)(TARGET, params)


def loss_and_gradients(task, params, batch, key=None):
    def objective(params):
        sums, _ = task.loss(params, (), batch, key, ROWS)
        return sums["descended"], sums["loss"]

    return jax.jit(jax.value_and_grad(objective, has_aux=True))(params)


@pytest.mark.parametrize(
    "settings",
    [
        *({"attention": kind, **UNEQUAL} for kind in ("none", "additive", "dot")),
        {"attention": "dot", "decoder_units": "2,4"},
        {
            "encoder_units": "2,3",
            "decoder_units": "3",
            "bidirectional": False,
            "tie_weights": False,
        },
    ],
    ids=str,
)
def test_the_loss_and_every_gradient_match_the_reference(settings):
    task, params, batch = build(**settings)
    (smoothed, plain), gradients = loss_and_gradients(task, params, batch)
    assert_close(
        (plain, smoothed),
        reference.losses(jax.tree.map(np.float64, params), task.model, batch, 0.1),
    )
    assert_close(
        gradients, gradient(lambda p: reference.losses(p, task.model, batch, 0.1)[1], params), 1e-4
    )


def test_with_dropout_the_decoders_own_gradient_equals_the_automatic_one(monkeypatch):
    task, params, batch = build(**UNEQUAL)
    ours = loss_and_gradients(task, params, batch, KEY)
    assert abs(ours[0][0] - loss_and_gradients(task, params, batch)[0][0]) > 0.01
    wider = {name: np.pad(x, [(0, 0), (0, 3)]) if x.ndim == 2 else x for name, x in batch.items()}
    monkeypatch.setattr(decoder, "decode", decoder.decode.fun)
    assert_close(loss_and_gradients(task, params, wider, KEY), ours, 1e-4)


def test_the_pytorch_peer_has_the_same_loss_and_finds_the_same_translations(backend):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_translator import TorchTranslator

    task, params, batch = build()
    batch = {name: x[:2] for name, x in batch.items()}
    peer = TorchTranslator(params, task.config.model.to_dict()).eval()
    loss = peer.loss({name: torch.tensor(x) for name, x in batch.items()}, 0.1).item()
    assert_close(
        loss * batch["lengths"].sum(), task.loss(params, (), batch, None, ROWS[:2])[0]["descended"]
    )
    sources = [list("wxyzzy"), list("zw"), list("y")]
    ids = [task.searcher.framed(SOURCE.encode(source)) for source in sources]
    theirs = peer.search(ids, [task.searcher.limit(len(source)) for source in sources], TARGET, 3)
    ours = task.searcher(backend(task, params), sources, Decoding(3, 1.0, False))
    assert [best.tokens for best, *_ in ours] == [
        [TARGET.tokens[i] for i in line] for line in theirs
    ]


def reference_log_probs(task, params, source, ids):
    framed = task.searcher.framed(SOURCE.encode(source))
    return reference.log_probs(
        jax.tree.map(np.float64, params), task.model, framed, [TARGET.start, *ids]
    )


@pytest.mark.parametrize("attention", ["none", "additive", "dot"])
def test_a_beam_of_one_is_greedy_decoding(attention, backend):
    task, params, _ = build(attention=attention, **UNEQUAL)
    sources = [list("wxyzzy"), list("zw"), list("y"), list("xxq")]
    for source, (found,) in zip(
        sources, task.searcher(backend(task, params), sources, Decoding(1, 1.0, False)), strict=True
    ):
        ids = []
        while len(ids) < task.searcher.limit(len(source)):
            scores = reference_log_probs(task, params, source, ids)[-1]
            scores[TARGET.reserved] = -np.inf
            if scores.argmax() == TARGET.end:
                break
            ids.append(scores.argmax())
        assert found.tokens == [TARGET.tokens[i] for i in ids]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_ranks_every_sequence_as_exhaustive_search_does(penalty, backend):
    task, params, _ = build(**UNEQUAL)
    task.searcher.limit = lambda tokens: 3
    totals = {}
    for ids in itertools.chain(
        *(itertools.product(TARGET.encode(["a", "b", "?"]), repeat=n) for n in range(4))
    ):
        each = reference_log_probs(task, params, "wzx", ids)[
            np.arange(len(ids) + 1), [*ids, TARGET.end]
        ]
        totals[" ".join(TARGET.tokens[i] for i in ids)] = (
            each.sum(),
            each.sum() / len(each) ** penalty,
        )
    (found,) = task.searcher(
        backend(task, params), [list("wzx")], Decoding(50, penalty, False, nbest=50)
    )
    assert len(found) == 40  # Fewer than were asked for, since there are no more.
    assert [one.text for one in found] == sorted(totals, key=lambda text: -totals[text][1])
    assert_close({one.text: (one.log_prob, one.score) for one in found}, totals)


def test_lines_get_the_same_translations_together_and_alone(backend):
    sources = [list("wxyzzy"), list("zw"), [], list("xxq"), list("y")]
    task, params, _ = build()

    def search(batch_size):
        how = Decoding(3, 1.0, False, nbest=3, batch_size=batch_size)
        found = task.searcher(backend(task, params), sources, how)
        return [{one.text: (one.log_prob, one.attention) for one in x} for x in found]

    assert_close(search(1), search(None), 1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_an_unknown_word_becomes_the_source_word_that_it_attended_to(reverse, backend):
    task, params, _ = build()
    params["softmax_bias"][TARGET.unknown] = 50
    data = SimpleNamespace(reverse_source=reverse, max_length=50)
    searcher, source = Searcher(task.searcher.processors, data, 1), ["w", "Zoë", "y"]
    ((found,),) = searcher(backend(task, params), [source], Decoding(1, 1.0, True))
    assert found.tokens == [source[row[:-1].argmax()] for row in found.attention[:-1]]
    assert_close(found.attention.sum(axis=1), np.ones(len(found.tokens) + 1))
    ((plain,),) = task.searcher(
        backend(task, params), [source[:: -1 if reverse else 1]], Decoding(1, 1.0, False)
    )
    assert set(plain.tokens) == {"<unk>"}
    assert_close(found.attention[:, :-1], plain.attention[:, :-1][:, :: -1 if reverse else 1])
