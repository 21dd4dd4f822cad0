"""Quality against training time on the novels, beside KenLM and an adaptive softmax in PyTorch."""

import functools
import tempfile
from pathlib import Path

import jaxlm
from benchmarks.harness import Bench, Figures, timed
from benchmarks.kenlm_model import bits_per_byte, held_out_bits, kneser_ney, split_lines
from benchmarks.torch_adaptive import AdaptiveLstm

PEER_SECONDS = 60, 180


def measure(bench: Bench) -> Figures:
    runs = {name: bench.result(name) for name in ("half-minute", "one-minute", "three-minute")}
    runs["default"] = bench.result("default")
    found = {
        f"jaxlm, {name}": (result["train_seconds"], result["valid"]["bits_per_byte"])
        for name, result in runs.items()
    }
    model = jaxlm.load(bench.run("one-minute"))
    with tempfile.TemporaryDirectory() as folder:
        build = functools.partial(kneser_ney, split_lines(model, "train"), 4, Path(folder, "arpa"))
        seconds, arpa = timed(build)
        found["KenLM, 4-gram"] = seconds, held_out_bits(arpa, model)
    train = model._origin.own_text.split(model._processor, "train")
    for seconds in PEER_SECONDS:
        peer = AdaptiveLstm(len(model.tokens), 128, 256, 128)
        peer.fit(train, seconds)
        loss = peer.total_loss(model._validation_text())
        found[f"PyTorch, {seconds // 60}-minute"] = seconds, bits_per_byte(model, loss)

    def said(name: str) -> str:
        return f"{found[name][1]:.2f} in {found[name][0]:,.0f} s"

    rows = [[name, f"{seconds:,.0f}", f"{bits:.3f}"] for name, (seconds, bits) in found.items()]
    headline = [
        "training on 5M words: bits per byte",
        f"{said('jaxlm, one-minute')}; {said('jaxlm, default')}",
        f"KenLM: {said('KenLM, 4-gram')}",
    ]
    points = [("seconds of training", name.split(",")[0], *xy) for name, xy in found.items()]
    return Figures({"training": [["model", "seconds", "bits per byte"], *rows]}, [headline], points)
