"""The binding of the C kernel that takes a whole step of CBOW or skip-gram."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxlm.kernels.build import target
from jaxlm.kernels.operands import check_operands
from jaxlm.kernels.policy import cores

_MOST_THREADS = 4  # With more, they would only wait for the reader.


def sgd_step(
    params: Mapping[str, Array],
    batch: Mapping[str, Array],
    bags: tuple[ArrayLike, ArrayLike] | None = None,
    *,
    rate: ArrayLike,
    mean: bool,
    skip_gram: bool,
    noise_weight: float,
    max_repeats: float,
    clip: float,
    scale: ArrayLike,
) -> tuple[dict[str, Array], Array, Array]:
    """Descend `scale` times the summed loss. `bags` are as in `ops/subwords.py`.

    Returns the new parameters, that sum, and the gradient's norm. Build it first. It refuses an id
    outside the tables, and a reach outside the window.
    """
    _check(params, batch, bags)
    threads = min(cores(), _MOST_THREADS)
    objective = mean, skip_gram, noise_weight
    settings = jnp.array([rate, *objective, max_repeats, clip, scale, threads], jnp.float32)
    tables = [params["embedding"], params["output"]]
    drawn = [batch[name] for name in ("ids", "before", "after", "negatives")]
    arguments: list[ArrayLike] = [*tables, *drawn, settings]
    shapes = {"embedding": tables[0].shape, "output": tables[1].shape, "report": (2,)}
    in_place = {0: 0, 1: 1}
    if bags is not None:
        in_place[len(arguments)] = len(shapes)
        arguments += [params["ngrams"], *bags]
        shapes["ngrams"] = params["ngrams"].shape
    handler = target("cbow_step" if bags is None else "subword_step", DIM=tables[0].shape[1])
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes.values()]
    call = jax.ffi.ffi_call(handler, results, input_output_aliases=in_place)
    found = dict(zip(shapes, call(*arguments), strict=True))
    loss, norm = found.pop("report")
    return found, loss, norm


def _check(
    params: Mapping[str, Array],
    batch: Mapping[str, Array],
    bags: tuple[ArrayLike, ArrayLike] | None,
) -> None:
    operands = {
        "embedding": (params["embedding"], "float32 vocab dim"),
        "output": (params["output"], "float32 vocab dim"),
        "ids": (batch["ids"], "int32 batch width"),
        "before": (batch["before"], "int32 batch length"),
        "after": (batch["after"], "int32 batch length"),
        "negatives": (batch["negatives"], "int32 batch groups count"),
    }
    if bags is not None:
        starts, members = map(jnp.asarray, bags)
        operands["ngrams"] = params["ngrams"], "float32 buckets dim"
        operands["ends"] = starts[1:], "int32 vocab"
        operands["members"] = members, "int32 listed"
    check_operands("CBOW", **operands)
    ids = batch["ids"].shape
    reaches = batch["before"].shape
    negatives = batch["negatives"].shape
    margins = ids[1] - reaches[1]
    if margins < 2 or margins % 2 or reaches[1] % negatives[1]:
        raise ValueError(
            "the CBOW kernel needs equal windows on both sides of a row, and groups that divide "
            f"it; the ids are {ids}, the reaches {reaches} and the negatives {negatives}"
        )
