import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
from safetensors.numpy import load_file

import jaxlm
from tests.helpers import PLAIN_LM, assert_close

LINE = "the café sees the big dog now"


def test_exports_give_the_same_log_probabilities_in_a_process_without_jaxlm(trained, tmp_path):
    untied = {"model__tie_weights": False, "model__output_bias": False}
    deep = {"model__layers": 2, "model__projection": False}
    runs = {
        "lstm": trained("sentence_lm"),
        "gru": trained("awd", model__cell="gru", model__context=False, **untied, **PLAIN_LM),
        "mogrifier": trained("awd", model__cell="mogrifier", **PLAIN_LM),
        "qrnn": trained(
            "awd",
            model__cell="qrnn",
            model__zoneout=0.2,
            model__adaptive_cutoffs="6,10",
            **deep,
            **PLAIN_LM,
        ),
    }
    wanted = {}
    for name, run in runs.items():
        model = jaxlm.load(run)
        for kind in ("safetensors", "stablehlo", "onnx"):
            model.export(tmp_path / f"{name}.{kind}")
        onnx.checker.check_model(tmp_path / f"{name}.onnx", full_check=True)
        state, wanted[name] = model.initial_state(1), []
        for token in (model.start_id, *model.encode(LINE)):
            log_probs, state = model.step(state, [token])
            wanted[name].append(log_probs[0])
    assert {"rnns.1.linear.weight", "clusters.weight", "context.decay"} <= set(
        load_file(tmp_path / "qrnn.safetensors")
    )
    assert "rnns.0.gate.weight" in load_file(tmp_path / "mogrifier.safetensors")
    for name in "qrnn", "mogrifier":  # PyTorch has no such layers.
        (tmp_path / f"{name}.safetensors").unlink()

    command = [sys.executable, "-X", "utf8", Path(__file__).with_name("run_exports.py"), *runs]
    done = subprocess.run(command, input=LINE, capture_output=True, encoding="utf-8", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for name, results in json.loads(done.stdout).items():
        assert len(results) >= 4
        assert_close(list(map(np.array, results)), [np.array(wanted[name])] * len(results), 1e-5)


def test_stablehlo_names_no_source_file(trained):
    jax.config.update("jax_traceback_in_locations_limit", 10)  # As it is outside the tests.
    try:
        file, _ = jaxlm.load(trained("awd")).export("lm.stablehlo")
    finally:
        jax.config.update("jax_traceback_in_locations_limit", 0)
    assert b".py" not in file.read_bytes()
