"""An accelerator's loops, run here, give what a CPU's do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlm.kernels import policy
from jaxlm.kernels.platforms import SIZES, products_in, sizes
from jaxlm.ops.arrays import linear, repeat_at_least
from jaxlm.selfcheck import ops


@pytest.mark.parametrize("name", ["LSTM", "adaptive softmax"])
def test_unrolled_and_shortened_loops_match_the_definitions(name, set_sizes):
    set_sizes(**SIZES["gpu"]._replace(chunk_logits=1, chunk_tokens=15)._asdict())
    assert max(ops.gaps(ops.CASES[name], policy.choose(wanted=False)).values()) < 1e-5


@pytest.mark.parametrize(
    ("open_loops", "turns"), [(True, [*range(12)]), (False, [1, 1, 2, 3, 6, 6, 6, *[11] * 5])]
)
def test_a_loop_takes_the_turns_that_are_needed_and_at_most_twice_as_many(
    open_loops, turns, set_sizes
):
    set_sizes(open_loops=open_loops)
    count = jax.jit(
        lambda needed: repeat_at_least(needed, 11, lambda at, taken: taken + (at == taken), 0)
    )
    assert [count(needed) for needed in range(12)] == turns


def test_the_sizes_follow_the_device_in_use(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert sizes() == SIZES["tpu"] != SIZES["cpu"]
    with jax.default_device(jax.devices("cpu")[0]):
        assert sizes() == SIZES["cpu"]


def test_an_op_alone_is_true_float32_unless_the_caller_asks_for_less():
    def asked():
        return str(jax.make_jaxpr(lambda x: linear(x, x))(np.ones((2, 2), jnp.float32)))

    assert "HIGHEST" in asked()
    assert "Precision.HIGH," in products_in("tensorfloat32")(asked)()
