"""What a user would write to score lines in int8: PyTorch's ONNX export, onnxruntime's quantiser,
and a loop.
"""

import itertools
import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.torch_awd import TorchAWD
from jaxlm.backends.onnx.session import runtime

_BATCH = 64


class Scorer(torch.nn.Module):
    def __init__(self, model: TorchAWD) -> None:
        super().__init__()
        if hasattr(model, "context"):
            raise SystemExit(
                "the plain script has no context layer; give a run without model.context"
            )
        self.model = model

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.model.embedding(inputs)
        for layer in self.model.rnns:
            x, _ = layer(x)
        if hasattr(self.model, "projection"):
            # The exporter does not know nn.RMSNorm.
            x = self.model.projection(x)
            norm = self.model.norm
            x = x * torch.rsqrt(x.square().mean(2, keepdim=True) + norm.eps) * norm.weight
        return self.model.decoder(x).log_softmax(2).gather(2, targets[..., None]).sum((0, 2))


def plain_onnxruntime(
    weights: Path, settings: dict[str, Any], threads: int
) -> Callable[[list[str]], list[float]]:
    options = runtime().SessionOptions()
    from onnxruntime.quantization import QuantType, quantize_dynamic

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    about = json.loads(weights.with_suffix(".vocabulary.json").read_bytes())
    index = {token: i for i, token in enumerate(about["tokens"])}
    model = TorchAWD(len(about["tokens"]), settings)
    model.load_state_dict(load_file(weights))
    exact = weights.with_name("float32.onnx")
    small = weights.with_name("int8.onnx")
    names = ["inputs", "targets"]
    example = tuple(torch.zeros(5, 1, dtype=torch.long) for _ in names)
    axes = {name: {0: "time", 1: "batch"} for name in names}
    torch.onnx.export(
        Scorer(model).eval(), example, exact, input_names=names, dynamic_axes=axes, dynamo=False
    )
    quantize_dynamic(exact, small, weight_type=QuantType.QInt8, reduce_range=True)
    options.intra_op_num_threads = threads
    session = runtime().InferenceSession(small, options)

    def score(lines: list[str]) -> list[float]:
        """Lines of one length go together, so nothing is padded."""
        start = about["start_id"]
        end = about["end_id"]
        unknown = about["unknown_id"]
        rows = [
            [start, *(index.get(word, unknown) for word in line.split()), end] for line in lines
        ]
        totals = np.zeros(len(rows))
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        for _, group in itertools.groupby(order, lambda i: len(rows[i])):
            while chosen := list(itertools.islice(group, _BATCH)):
                ids = np.array([rows[i] for i in chosen]).T
                (totals[chosen],) = session.run(None, {"inputs": ids[:-1], "targets": ids[1:]})
        return totals.tolist()

    return score
