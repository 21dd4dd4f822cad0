"""Runs exported files as another program would, with no jaxlm: python run_exports.py STEM... (a
line on stdin)
"""

import importlib.util
import json
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime

sys.modules["jaxlm"] = None


def with_stablehlo(stem, ids):
    step = jax.export.deserialize(bytearray(Path(f"{stem}.stablehlo").read_bytes()))
    state = [np.zeros((ids.shape[1], shape.shape[1]), np.float32) for shape in step.in_avals[1:]]
    for tokens in ids:
        log_probs, *state = step.call(tokens.astype(np.int32), *state)
        yield log_probs


def with_onnx(stem, ids):
    session = onnxruntime.InferenceSession(f"{stem}.onnx", providers=["CPUExecutionProvider"])
    state = [
        np.zeros((ids.shape[1], given.shape[1]), np.float32) for given in session.get_inputs()[1:]
    ]
    for tokens in ids:
        log_probs, *state = session.run(
            None, {"tokens": tokens} | {f"state_{i}": x for i, x in enumerate(state)}
        )
        yield log_probs


def with_pytorch(stem, ids):
    import torch
    from safetensors.torch import load_file

    weights, model = load_file(f"{stem}.safetensors"), torch.nn.Module()
    vocab, width = weights["embedding.weight"].shape
    hidden = weights["rnns.0.weight_hh_l0"].shape[1]
    cell = torch.nn.LSTM if len(weights["rnns.0.weight_hh_l0"]) == 4 * hidden else torch.nn.GRU
    model.embedding, model.decoder = torch.nn.Embedding(vocab, width), torch.nn.Linear(width, vocab)
    projected = "projection.weight" in weights  # One layer with a projection, or else two layers.
    model.rnns = torch.nn.ModuleList(
        [cell(width, hidden)] + ([] if projected else [cell(hidden, width)])
    )
    if projected:
        model.projection, model.norm = (
            torch.nn.Linear(hidden, width, bias=False),
            torch.nn.RMSNorm(width, eps=1e-5),
        )
    model.load_state_dict(weights)
    x = model.embedding(torch.tensor(ids))
    for rnn in model.rnns:
        x, _ = rnn(x)
    return (
        model.decoder(model.norm(model.projection(x)) if projected else x)
        .log_softmax(-1)
        .detach()
        .numpy()
    )


if __name__ == "__main__":
    words, results = sys.stdin.read().split(), {}
    for stem in sys.argv[1:]:
        about = json.loads(Path(f"{stem}.vocabulary.json").read_bytes())
        line = np.array([about["start_id"], *map(about["tokens"].index, words)], np.int64)
        runners = [with_stablehlo, with_onnx]
        if importlib.util.find_spec("torch") and Path(f"{stem}.safetensors").exists():
            runners.append(with_pytorch)
        batches = [np.tile(line[:, None], rows) for rows in (1, 3)]
        results[stem] = [
            np.array(list(run(stem, ids)))[:, -1].tolist() for run in runners for ids in batches
        ]
    print(json.dumps(results))
