"""Both layouts, in onnxruntime and in sherpa-onnx itself."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import jaxlm
from jaxlm.onnx.graph import Graph, integers
from tests.backends import at_random
from tests.helpers import assert_close

onnxruntime = pytest.importorskip("onnxruntime")
LINES = ["the cat sees the big dog now", "", "a gnu"]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"model__cell": "qrnn"},
        {"model__cell": "mogrifier", "model__layers": 2},
        {"model__cell": "gru", "model__adaptive_cutoffs": "5,9"},
    ],
    ids=str,
)
def test_both_layouts_give_the_runs_scores(keys, trained, tmp_path):
    model = at_random(trained("awd"), data__vocabulary="tokens.txt", **keys)
    files = (
        model.export(tmp_path / f"{kind}.onnx", f"sherpa-{kind}")[0]
        for kind in ("offline", "streaming")
    )
    offline, streaming = map(onnxruntime.InferenceSession, files)
    lines, wanted = [model.encode(line) for line in LINES], model.score(LINES)
    padded = np.array([[*line, *[-1] * (8 - len(line))] for line in lines])
    (nll,) = offline.run(["nll"], {"x": padded, "x_lens": np.array([*map(len, lines)])})
    assert_close(-nll, np.array([line.log_prob - line.spelling for line in wanted]), 1e-4)
    about = {
        key: int(value)
        for key, value in streaming.get_modelmeta().custom_metadata_map.items()
        if value.isdigit()
    }
    state, ids = (
        [np.zeros((about["num_layers"], 2, about["hidden_size"]), np.float32)] * 2,
        [about["sos_id"], *lines[0]],
    )
    for start, stop in (0, 1), (1, 4), (4, 8):
        given = dict(zip(("x", "h0", "c0"), (np.array([ids[start:stop]] * 2), *state), strict=True))
        found, *state = streaming.run(["log_softmax", "next_h0", "next_c0"], given)
        assert_close(found[1, [*ids, about["eos_id"]][stop]], wanted[0].log_probs[stop - 1], 1e-4)


def write_transducer(folder, tokens, choices, streaming):
    """A recogniser that says one token for each frame, and at frame t cannot choose among
    `choices[t]`.
    """

    def save(name, g, **about):
        (folder / f"{name}.onnx").write_bytes(
            g.finished(name, {key: str(value) for key, value in about.items()})
        )
        return str(folder / f"{name}.onnx")

    width, frames = len(tokens), len(choices)
    table = np.float32([[0 if token in some else -40 for token in tokens] for some in choices])
    g = Graph(False)
    rows = g("Gather", g("Shape", g.input("x", ["N", "T", 80])), integers(0))
    g.output(
        "out",
        g("Expand", table, g("Concat", rows, integers(frames, width), axis=0)),
        ["N", frames, width],
    )
    if streaming:
        for name in "hc":
            g.output(f"next_{name}", g.input(name, [1, "N", 1]), [1, "N", 1])
    else:
        lengths = g.input("x_lens", ["N"], TensorProto.INT64)
        g.output(
            "out_lens", g("Expand", integers(frames), g("Shape", lengths)), ["N"], TensorProto.INT64
        )
    sizes = dict.fromkeys(("num_encoder_layers", "rnn_hidden_size", "d_model"), 1) | {
        "T": 9,
        "decode_chunk_len": 9,
    }
    encoder, g = save("encoder", g, model_type="lstm", **sizes), Graph(False)
    g.output(
        "out",
        g("MatMul", g.floats(g.input("y", ["N", 2], TensorProto.INT64)), np.zeros((2, width), "f")),
        ["N", width],
    )
    decoder, g = save("decoder", g, vocab_size=width, context_size=2), Graph(False)
    g.output(
        "out", g("Add", g.input("heard", ["N", width]), g.input("said", ["N", width])), ["N", width]
    )
    (folder / "tokens.txt").write_text(
        "".join(f"{token} {n}\n" for n, token in enumerate(tokens)), encoding="utf-8"
    )
    return {
        "encoder": encoder,
        "decoder": decoder,
        "joiner": save("joiner", g),
        "tokens": str(folder / "tokens.txt"),
    }


@pytest.mark.parametrize("streaming", [False, True])
def test_sherpa_onnx_decodes_to_the_line_that_score_likes_best(streaming, trained, tmp_path):
    sherpa = pytest.importorskip("sherpa_onnx")
    model = jaxlm.load(trained("awd"))
    choices = [["sees", "the"], ["cat", "now"], ["a", "likes"], ["it", "big"]]
    files = write_transducer(tmp_path, model.tokens, choices, streaming)
    with pytest.raises(jaxlm.UsageError, match="ids are not a recogniser's"):
        model.export(tmp_path / "lm.onnx", "sherpa-offline")
    # The transducer below is made from the model's own.
    model.config.data.vocabulary = "tokens.txt"
    (lm, _) = model.export(
        tmp_path / "lm.onnx", "sherpa-streaming" if streaming else "sherpa-offline"
    )
    kind = sherpa.OnlineRecognizer if streaming else sherpa.OfflineRecognizer
    options = {
        "lm": str(lm),
        "lm_scale": 1.0,
        "decoding_method": "modified_beam_search",
        "max_active_paths": 16,
    }
    recogniser = kind.from_transducer(
        **files, **options, model_type="lstm" if streaming else "transducer"
    )
    stream = recogniser.create_stream()
    stream.accept_waveform(16000, np.zeros(2400, np.float32))
    recogniser.decode_stream(stream)
    result = recogniser.get_result_all(stream) if streaming else stream.result
    lines = model.score([" ".join(words) for words in itertools.product(*choices)])
    best = max(lines, key=lambda line: line.log_probs[: -1 if streaming else None].sum())
    assert result.tokens == best.tokens[:-1]
    if streaming:
        assert_close(np.array(result.lm_probs), best.log_probs[:-1], 1e-4)
