"""Portable exports against the runs that they came from, as JAX computes those.

Most models here have random weights, and were not trained.
"""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from scipy.special import softmax

import jaxlm
from jaxlm.backends.onnx.classifier import OnnxClassifier
from jaxlm.files import files_in
from jaxlm.models import Cell
from jaxlm.onnx.graph import integer, rounded
from jaxlm.store import export_folder
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.tokenizers.rules import Tokenizer
from jaxlm.text.tokenizers.subwords import HuggingFace
from tests.backends import at_random, on_jax
from tests.helpers import ROOT, as_source, assert_close, sentences
from tests.teachers import PIECES, write_tokenizer

LINES = ["", "cat", " ".join(sentences(12, 5)), "the Zebra sees it", *sentences(4, 3)]
SOURCES = [
    as_source(line)
    for line in ["", "cat", " ".join(sentences(2, 5)), "the Zebra sees it", *sentences(4, 3)]
]
RUN_COMMANDS = {"awd": "score", "classifier": "classify", "seq2seq": "translate"}


def exports(model, folder):
    """In float32 and in int8."""
    for name in ("float32", "int8"):
        model.export(folder / name, "portable", int8=name == "int8")
    for graph in (folder / "float32").glob("*.onnx"):
        onnx.checker.check_model(graph, full_check=True)
    return jaxlm.load(folder / "float32"), jaxlm.load(folder / "int8")


@pytest.fixture(scope="module")
def exported(trained, shared_folder):
    """A function from a task's name to an int8 export, which must not be changed."""

    def get(name):
        if not (folder := shared_folder / f"portable-{name}-{os.getpid()}").exists():
            model = jaxlm.load(trained(name))
            model.config.data.dir = str(folder / "gone")
            model.export(folder, "portable", int8=True)
        return folder

    return get


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("awd", {}),
        ("awd", dict(model__cell="mogrifier")),
        (
            "sentence_lm",
            dict(
                model__cell="gru",
                model__tie_weights=False,
                model__output_bias=False,
                data__backwards=True,
            ),
        ),
        (
            "awd",
            dict(
                model__cell="qrnn",
                model__zoneout=0.2,
                model__adaptive_cutoffs="6,10",
                model__layers=2,
            ),
        ),
    ],
)
def test_a_language_model_scores_and_steps_as_its_run_does(
    name, keys, trained, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxlm.backends.onnx.language_model.MOST_TOKENS", 20)
    model = on_jax(at_random(trained(name), **keys))
    exact, small = exports(model, tmp_path)
    assert exact._backend.window_length(1) == 20 < max(len(line.split()) for line in LINES)
    for context in {False, not model.config.data.backwards}:
        wanted, found, rough = (
            [x.log_probs for x in m.score(LINES, context=context)] for m in (model, exact, small)
        )
        assert_close(found, wanted, 1e-4)
        assert 0 < np.abs(np.concatenate(rough) - np.concatenate(wanted)).mean() < 0.05
    _, state = exact.step(exact.initial_state(2), [exact.start_id, 3])
    log_probs, _ = exact.step(exact.reorder(state, [1, 0, 0]), exact.encode("cat cat dog"))
    assert_close(log_probs[1, exact.end_id], model.score("cat").log_probs[1], 1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        dict(model__layers=2, model__projection=False, model__context=False),
        dict(model__projection=True, model__context=False, model__adaptive_cutoffs="5,8,11"),
        dict(model__projection=True, model__context=True, model__adaptive_cutoffs="5,8,11"),
        dict(model__cell="gru"),
        dict(model__cell="mogrifier"),
        dict(model__cell="qrnn", model__layers=2),
    ],
)
def test_a_lines_int8_score_does_not_depend_on_its_neighbours(keys, trained, tmp_path):
    """The odd widths leave rows unaligned. With so many tokens, a sum that differed in its last bit
    would somewhere be rounded to another step.
    """
    model = at_random(trained("awd"), model__embedding_size=37, model__hidden_size=51, **keys)
    model.export(tmp_path / "int8", "portable", int8=True)
    small = jaxlm.load(tmp_path / "int8")
    random = np.random.default_rng(0)
    lines = [" ".join(random.choice(small.tokens, random.integers(60))) for _ in range(300)]
    alone = [small.score(line).log_prob for line in lines]
    for batch_size in (None, 7):
        together = [line.log_prob for line in small.score(lines, batch_size=batch_size)]
        np.testing.assert_allclose(together, alone, rtol=0, atol=1e-4)


def test_a_texts_int8_probabilities_do_not_depend_on_its_neighbours(trained, tmp_path):
    at_random(trained("classifier")).export(tmp_path / "int8", "portable", int8=True)
    small = jaxlm.load(tmp_path / "int8")
    alone = [small.classify(line).probabilities for line in LINES]
    assert_close([found.probabilities for found in small.classify(LINES)], alone)


@pytest.mark.parametrize(
    "keys",
    [
        dict(data__backwards=True, model__projection=True, model__context=True),
        dict(model__cell="gru", model__bidirectional=True, model__batch_norm=False),
        dict(model__cell="qrnn", model__bidirectional=True, model__layers=2, model__ngrams=False),
        dict(train__teacher="some/teacher", student__size=8),
    ],
)
def test_a_classifier_gives_its_runs_probabilities_and_labels(keys, trained, tmp_path):
    run = shutil.copytree(
        trained("classifier"), tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints")
    )
    labels = json.loads((run / "labels.json").read_bytes())
    (run / "labels.json").write_text(json.dumps(labels | {"multiple": "data__backwards" in keys}))
    tuned = {"calibration": {"temperature": 4.0, "ngram_weight": 0.2, "offset": 0.1}}
    model = at_random(
        run,
        tuned | {"classes": {"Sees": {"threshold": 0.05}, "Likes": {"threshold": 0.95}}},
        **keys,
    )
    on_jax(model)
    wanted, found, rough = (
        m.classify(LINES, min_probability=0.06) for m in (model, *exports(model, tmp_path))
    )
    assert [x.labels for x in found] == [x.labels for x in wanted] and any(x.labels for x in found)
    assert_close([x.probabilities for x in found], [x.probabilities for x in wanted], 1e-4)
    assert_close([x.probabilities for x in rough], [x.probabilities for x in wanted], 0.05)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        dict(
            model__attention="dot",
            model__encoder_units="6,8",
            model__decoder_units="8,5",
            data__reverse_source=True,
        ),
        dict(model__attention="none", model__bidirectional=False, model__tie_weights=False),
    ],
)
def test_a_translator_searches_and_scores_as_its_run_does(keys, trained, tmp_path):
    model = on_jax(at_random(trained("seq2seq"), model__embedding_scale=2.0, **keys))
    exact, small = exports(model, tmp_path)
    wanted, found = (
        [list(map(vars, ranked)) for ranked in m.search(SOURCES, nbest=3)] for m in (model, exact)
    )
    assert_close(found, wanted, 1e-4)
    targets = [*LINES[3:], "", "cat", "it it"]
    wanted, found, rough = (
        [x.log_probs for x in m.score(SOURCES, targets)] for m in (model, exact, small)
    )
    assert_close(found, wanted, 1e-4)
    assert 0 < np.abs(np.concatenate(rough) - np.concatenate(wanted)).mean() < 0.1


def test_two_exports_fuse_as_their_runs_do(trained, tmp_path):
    model, lm = on_jax(at_random(trained("seq2seq"))), on_jax(at_random(trained("awd")))
    model.export(tmp_path / "translator", "portable"), lm.export(tmp_path / "lm", "portable")
    exact, options = jaxlm.load(tmp_path / "translator"), {"lm_weight": 0.8, "nbest": 2}
    wanted, found = (
        [list(map(vars, x)) for x in m.search(SOURCES, lm=other, **options)]
        for m, other in ((model, lm), (exact, tmp_path / "lm"))
    )
    assert_close(found, wanted, 1e-4)
    assert [x[0]["text"] for x in found] != exact.translate(SOURCES)
    assert exact.translate(SOURCES, lm=lm, **options) == [x[0]["text"] for x in found]


def test_two_int8_products_cannot_saturate_a_16_bit_sum():
    values, scales = rounded(weight := np.float32([[3, 3, -1], [0, 0, 0]]))
    assert 2 * 255 * int(np.abs(values).max()) < 2**15
    assert_close(values * scales[:, None], weight, 0.01)


def test_a_classifiers_export_counts_the_labels_that_it_changes(trained, cli, caplog, monkeypatch):
    cli("export", trained("classifier"), "out", "--format=portable")
    assert "validation texts, it differs from the run on 0;" in caplog.text
    monkeypatch.setattr("jaxlm.backends.choosing.needs_jax", lambda *_: True)
    logits = OnnxClassifier.logits
    monkeypatch.setattr(OnnxClassifier, "logits", lambda *given: -1e3 * logits(*given))
    cli("export", trained("classifier"), "out", "--format=portable")
    assert re.search(r"differs from the run on [1-9]", caplog.messages[-1])


@pytest.mark.parametrize(("name", "figure"), [("awd", "perplexity"), ("seq2seq", "BLEU")])
def test_export_prints_the_size_and_the_change(name, figure, trained, cli, caplog, corpus):
    code, out, _ = cli("export", trained(name), "out", "--format=portable")
    assert code == 0 and "out/manifest.json" in out.split()
    (said,) = (message for message in caplog.messages if "MB in float32" in message)
    ours, theirs = re.search(
        rf"On \d+ validation .* {figure} is ([\d.]+)%? against the run's ([\d.]+)", said
    ).groups()
    assert ours == theirs and str(corpus) not in Path("out/settings.json").read_text()


@pytest.mark.parametrize(
    "keys", [{"model__positions": 7}, {"model__positions": 30, "model__cell": "qrnn"}]
)
def test_a_classifiers_graph_reads_in_windows_and_pools_across_them(
    keys, trained, tmp_path, monkeypatch
):
    model = on_jax(at_random(trained("classifier"), model__ngrams=False, **keys))
    monkeypatch.setattr("jaxlm.onnx.classifier.WINDOW", 5)
    monkeypatch.setattr("jaxlm.onnx.classifier.integer", constants := mock.Mock(wraps=integer))
    model.export(tmp_path / "out", "portable")
    assert mock.call(5) in constants.call_args_list
    texts = [
        " ".join(["the", "cat", "sees", "it", "now", "dog"][: 1 + n % 6] * (1 + n // 6))
        for n in range(40)
    ]
    found, wanted = (
        [x.probabilities for x in one.classify(texts)]
        for one in (jaxlm.load(tmp_path / "out"), model)
    )
    assert_close(found, wanted, 1e-4)
    nodes = onnx.load(tmp_path / "out/model.onnx").graph.node
    assert {node.op_type for node in nodes} & {"Loop", "LSTM", "Scan"} == {"Loop"}


class Own(Cell):
    pass


class Spaced(Tokenizer):
    pass


def test_what_cannot_be_exported_or_asked_of_an_export_is_refused_by_cause(
    trained, exported, refused
):
    assert "no network" in refused("export", trained("cbow"), "out", "--format=portable")
    assert "only for a portable export" in refused("export", trained("awd"), "lm.onnx", "--int8")
    assert "is an export, which cannot export" in refused("export", exported("awd"), "out.onnx")
    assert "no texts of its own; name a file" in refused("eval", exported("awd"))
    with pytest.raises(jaxlm.UsageError, match="cannot use the neural cache"):
        jaxlm.load(exported("awd")).eval(["the cat"], cache=True)
    for key, code in {"model.cell": Own, "data.tokenizer": Spaced}.items():
        model = jaxlm.load(trained("awd"))
        with model.config.ignore_type():
            model.config.update_from_flattened_dict({key: code})
        with pytest.raises(
            jaxlm.UsageError, match=f"{key} is {code.__name__}, which is Python code"
        ):
            model.export("out", "portable")
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize("name", RUN_COMMANDS)
def test_a_file_that_is_cut_short_missing_or_mismatched_gives_one_line(name, exported, refused):
    folder = shutil.copytree(exported(name), Path("model"))
    (folder / "README.md").unlink()  # The model card is the user's to edit.
    for file in files_in(folder).values():
        content = file.read_bytes()
        for damage in (lambda: file.write_bytes(content[: len(content) // 2]), file.unlink):  # noqa: B023
            damage()
            assert re.match(
                f"Error: {file} is .*export it again", refused(RUN_COMMANDS[name], folder)
            )
        file.write_bytes(content)
    shutil.copy(exported("seq2seq") / "source/vocabulary.json", folder)
    assert "vocabulary.json is cut short, changed, or from another export" in refused(
        RUN_COMMANDS[name], folder
    )


def test_a_folder_can_name_no_code_and_no_other_file(exported, refused):
    folder = shutil.copytree(exported("awd"), Path("model"))
    graph = onnx.load(folder / "model.onnx")
    onnx.save(
        graph, "outer.onnx", save_as_external_data=True, location="outside.bin", size_threshold=100
    )
    shutil.copy("outer.onnx", folder / "model.onnx")
    export_folder.write_manifest(folder)
    assert "model.onnx cannot be run" in refused("score", folder)
    settings = json.loads((folder / "settings.json").read_bytes())
    settings["config"]["model"]["cell"] = "code:tests.tasks.test_portable:Own"
    (folder / "settings.json").write_text(json.dumps(settings))
    export_folder.write_manifest(folder)
    assert "names Python code" in refused("score", folder, "--trust-code")


@pytest.mark.parametrize("platform", [sys.platform, "another"])
def test_an_export_replaces_an_earlier_one_only_when_it_is_whole(
    platform, trained, exported, tmp_path, monkeypatch
):
    def content():
        return {path: path.read_bytes() for path in files_in(tmp_path).values()}

    def interrupt(*_):
        raise KeyboardInterrupt

    folder, model = (
        shutil.copytree(exported("seq2seq"), tmp_path / "model"),
        at_random(trained("awd")),
    )
    before = content()
    monkeypatch.setattr("jaxlm.files.sys", type("System", (), {"platform": platform}))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("jaxlm.inference.own_text.OwnText.split", interrupt)
        model.export(folder, "portable")
    assert content() == before
    assert sorted(model.export(folder, "portable")) == sorted(content()) and hasattr(
        jaxlm.load(folder), "rescore"
    )
    (folder / "notes.txt").write_text("mine")
    for place in (folder, trained("awd")):
        with pytest.raises(jaxlm.UsageError, match="which an export would delete"):
            model.export(place, "portable")


@pytest.mark.parametrize("is_run", [False, True])
@pytest.mark.parametrize(
    ("name", "flags"), [("awd", []), ("classifier", ["--format=labelled"]), ("seq2seq", [])]
)
def test_a_coprocess_answers_each_line_before_the_next_and_never_imports_jax(
    name, flags, is_run, trained, exported
):
    folder = trained(name) if is_run else exported(name)
    script = (
        "import sys; sys.modules.update(jax=None, jaxlib=None); "
        "from jaxlm.cli import main; sys.exit(main())"
    )
    command, model = (
        [sys.executable, "-c", script, RUN_COMMANDS[name], folder, *flags],
        jaxlm.load(folder),
    )
    shown = {
        "awd": lambda x: f"{x.log_prob:.6f}",
        "classifier": lambda x: "\t".join(x.cells()),
        "seq2seq": str,
    }[name]
    lines = [SOURCES[4], "", "éfac"] if name == "seq2seq" else [LINES[4], "", "café"]
    with (
        ThreadPoolExecutor(1) as reader,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as process,
    ):
        sent = "".join(f"{'0 ' * len(flags)}{line}\n" for line in lines).encode()
        for line, part in zip(
            lines, re.findall(rb"[^\n]*\n(?:[^\n]*?\xc3(?=\xa9[^\n]*\n$))?", sent), strict=True
        ):
            # The second part runs on into the third line, and ends inside a character.
            process.stdin.write(part)
            answer = reader.submit(process.stdout.readline).result(60).decode()
            assert answer.startswith(shown(getattr(model, RUN_COMMANDS[name])(line)))
        assert process.communicate()[0] == b"" and process.returncode == 0


def test_rescoring_takes_an_export(exported, cli):
    nbest = [
        {"id": "a", "text": text, "score": 0}
        for text in ("now big the the sees", "the cat sees it")
    ]
    assert cli("rescore", exported("awd"), stdin="\n".join(map(json.dumps, nbest)))[:2] == (
        0,
        "a\tthe cat sees it\n",
    )


@pytest.mark.parametrize("name", RUN_COMMANDS)
def test_several_threads_get_the_answers_that_one_does(name, trained, exported):
    lines = [as_source(line) if name == "seq2seq" else line for line in sentences(24, 7)]
    for folder in (exported(name), trained(name)):
        verb = getattr(jaxlm.load(folder), RUN_COMMANDS[name])
        with ThreadPoolExecutor(6) as pool:
            assert list(map(repr, pool.map(verb, lines))) == [repr(verb(line)) for line in lines]


def test_the_manuals_sample_needs_only_onnxruntime_numpy_and_tokenizers(trained, tmp_path):
    run = shutil.copytree(
        trained("classifier"), tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints")
    )
    TextProcessor(
        HuggingFace(write_tokenizer(run / "tokenizer.json")),
        Vocabulary.build(PIECES[4:], range(4, len(PIECES))),
    ).save(run)
    model, texts = (
        at_random(run, model__ngrams=False),
        ["The cat sees my parcel", "Zoë, a dog!", *sentences(8, 1)],
    )
    model.export(tmp_path / "topics", "portable")
    (packages := tmp_path / "packages").mkdir()
    for name in ("onnxruntime", "numpy", "tokenizers"):
        installed = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in installed.files} - {".."}:
            (packages / top).symlink_to(installed.locate_file(top))
    (sample,) = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/deploying.md").read_text("utf-8"), re.M | re.S
    )
    script = "".join(sample.replace(texts[0], text) + "print(*logits[0])\n" for text in texts)
    command = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        f"import sys; sys.path.append('packages')\n{script}",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    printed, wanted = done.stdout.splitlines(), model.classify(texts)
    assert printed[::2] == [found.label for found in wanted], done.stderr
    assert_close(
        softmax(np.loadtxt(printed[1::2]), axis=1),
        np.array([[*x.probabilities.values()] for x in wanted]),
        1e-4,
    )
