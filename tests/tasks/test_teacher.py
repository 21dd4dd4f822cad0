import importlib.util
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from filelock import FileLock
from ml_collections import ConfigDict

import jaxlm
from jaxlm.inference.vectors.space import unit
from jaxlm.runs.setup import Setup
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.classifier.distill import teacher_modules
from jaxlm.tasks.classifier.distill.augmenting import augmented
from jaxlm.tasks.classifier.distill.soft_labels import (
    fit_head,
    fit_head_with_unlabelled,
    mix_if_ngrams_lead,
)
from jaxlm.tasks.classifier.distill.teacher import Teacher
from tests.helpers import assert_close, assert_same_run, lines_written, sentences, tiny, tiny_flags
from tests.processes import Process
from tests.reference import bert
from tests.teachers import CONFIG, PIECES, write_teacher

pytest.importorskip("onnxruntime")


@pytest.fixture
def keys(shared_folder):
    with FileLock(shared_folder / "teacher.lock"):
        if not (shared_folder / "teacher").exists():
            write_teacher(shared_folder / "teacher")
    sizes = {
        "student__size": 8,
        "student__augmented_texts": 20,
        "student__epochs": 4,
        "student__label_repeats": 1,
    }
    return sizes | {
        "train__teacher": str(shared_folder / "teacher"),
        "train__max_length": 8,
        "model__ngrams": False,
    }


@pytest.mark.parametrize(
    ("kind", "first_position", "first_token"), [("bert", 0, False), ("roberta", 1, True)]
)
def test_the_teachers_vectors_are_those_of_the_reference(
    kind, first_position, first_token, tmp_path
):
    weights = write_teacher(tmp_path, model_type=kind)
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(
        json.dumps({"pooling_mode_cls_token": first_token})
    )
    lines = [np.arange(4, 4 + length) for length in (3, 0, 30, 3, 1)]
    framed = ([2, *line[: 10 - first_position], 3] for line in lines)
    features = [bert.features(weights, CONFIG, ids, first_position) for ids in framed]
    wanted = unit(np.array([some[0] if first_token else some.mean(axis=0) for some in features]))
    found = Teacher(str(tmp_path), None).vectors(lines)
    assert_close(found, wanted, 0.015)  # Its products are in int8.
    again = Teacher(str(tmp_path), None)
    np.testing.assert_array_equal(again.vectors(lines), found)
    assert "_encode" not in vars(again)


def test_tensorflows_names_for_the_weights_give_the_same_vectors(tmp_path):
    write_teacher(tmp_path)
    lines = [np.arange(4, 9)]
    wanted = Teacher(str(tmp_path), None).vectors(lines)
    file = tmp_path / "model.safetensors"
    renamed = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for key, weight in safetensors.numpy.load_file(file).items()
    }
    safetensors.numpy.save_file(renamed, file)
    np.testing.assert_array_equal(Teacher(str(tmp_path), None).vectors(lines), wanted)


def with_modules(folder, *modules, prompt=None):
    """Each module is its kind and its settings, as sentence-transformers 6 saves them."""
    listed = [{"type": "sentence_transformers.base.modules.transformer.Transformer", "path": ""}]
    for number, (kind, settings) in enumerate(modules, 1):
        listed.append(
            {"type": f"sentence_transformers.base.modules.{kind}", "path": f"{number}_{kind}"}
        )
        (folder / f"{number}_{kind}").mkdir()
        (folder / f"{number}_{kind}/config.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text(json.dumps(listed))
    prompts = {"prompts": {"mine": prompt, "other": "a "}, "default_prompt_name": prompt and "mine"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))


@pytest.mark.parametrize(
    "modes", ["cls", ["max", "weightedmean"], ["lasttoken", "mean_sqrt_len_tokens"]]
)
def test_a_teachers_prompt_pooling_and_dense_layer_are_followed(modes, tmp_path):
    weights = write_teacher(tmp_path)
    with_modules(
        tmp_path,
        ("Pooling", {"pooling_mode": modes}),
        ("Normalize", {}),
        ("Dense", {}),
        prompt="big it ",
    )
    modes = [modes] if isinstance(modes, str) else modes
    dense = np.random.default_rng(0).normal(size=(5, 16 * len(modes))).astype(np.float32)
    safetensors.numpy.save_file(
        {"linear.weight": dense, "linear.bias": dense[:, 0].copy()},
        tmp_path / "3_Dense/model.safetensors",
    )
    x = bert.features(weights, CONFIG, [2, PIECES.index("big"), PIECES.index("it"), 4, 5, 3], 0)
    pooled = {
        "cls": x[0],
        "max": x.max(axis=0),
        "weightedmean": np.arange(1, 7) @ x / 21,
        "lasttoken": x[-1],
    }
    pooled["mean_sqrt_len_tokens"] = x.sum(axis=0) / 6**0.5
    wanted = unit(
        np.tanh(unit(np.hstack([pooled[mode] for mode in modes])[None]) @ dense.T + dense[:, 0])
    )
    assert_close(Teacher(str(tmp_path), None).vectors([np.array([4, 5])]), wanted, 0.02)


@pytest.mark.parametrize(
    ("modules", "prompt", "message"),
    [
        ([("Pooling", {"pooling_mode": "median"})], None, "the pooling mode median"),
        ([("Pooling", {}), ("LayerNorm", {})], None, "modules.LayerNorm"),
        (
            [("Pooling", {}), ("Dense", {"activation_function": "torch.nn.GELU"})],
            None,
            "a Dense module with GELU",
        ),
        ([("Pooling", {}), ("Dense", {})], None, "2_Dense/model.safetensors"),
        ([("Pooling", {"include_prompt": False})], "big ", "leaves its prompt out"),
        ([("Pooling", {})], "big", "run into a text's first token"),
    ],
)
def test_a_teachers_module_that_is_not_followed_is_refused_by_name(
    modules, prompt, message, tmp_path
):
    write_teacher(tmp_path)
    with_modules(tmp_path, *modules, prompt=prompt)
    with pytest.raises(jaxlm.UsageError, match=message):
        Teacher(str(tmp_path), None)


@pytest.mark.parametrize("lost", ["1_Pooling/config.json", "2_Dense/config.json", "modules.json"])
def test_a_teacher_that_lacks_one_of_its_files_is_refused(lost, tmp_path):
    write_teacher(tmp_path)
    with_modules(tmp_path, ("Pooling", {"pooling_mode": "cls"}), ("Dense", {}))
    dense = {"linear.weight": np.eye(16, dtype=np.float32)}
    safetensors.numpy.save_file(dense, tmp_path / "2_Dense/model.safetensors")
    (tmp_path / lost).unlink()
    with pytest.raises(jaxlm.UsageError, match=f"lacks its {lost}"):
        Teacher(str(tmp_path), None)


def test_offline_a_teacher_is_plain_only_if_the_cache_knows_so(tmp_path, monkeypatch, caplog):
    from huggingface_hub import constants

    model, revision = tmp_path / "models--owner--model", "a" * 40
    for folder in "refs", "snapshots", f".no_exist/{revision}":
        (model / folder).mkdir(parents=True)
    (model / "refs/main").write_text(revision)
    write_teacher(model / "snapshots" / revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(jaxlm.UsageError, match="connect to the network"):
        Teacher("owner/model", None)
    for file in teacher_modules.SETTINGS:
        (model / ".no_exist" / revision / file).touch()
    assert Teacher("owner/model", None).about["steps"] == ["mean"]
    assert "vectors are averaged" in caplog.text


def test_a_teachers_vectors_are_cut_to_its_saved_width(tmp_path):
    write_teacher(tmp_path)
    with_modules(tmp_path, ("Pooling", {}), ("Normalize", {}))
    lines = [np.arange(4, 9)]
    whole = Teacher(str(tmp_path), None).vectors(lines)
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 6}')
    assert_close(Teacher(str(tmp_path), None).vectors(lines), unit(whole[:, :6]), 2e-3)


def test_an_export_names_nothing_on_this_machine(keys, trained, shared_folder):
    model = jaxlm.load(trained("classifier", **keys))
    private = str(shared_folder / "private")
    more = {"data.tokenizer": private, "data.notes": private, "parallel.coordinator": "private:1"}
    more["optim.function"] = "code:private.module:optimizer"
    model.config = ConfigDict(model.config.to_dict(), type_safe=False)
    for key, value in more.items():
        section, name = key.split(".")
        model.config[section][name] = value
    for file in model.export("out", "portable"):
        content = file.read_bytes()
        assert str(shared_folder).encode() not in content and b"private" not in content, file
    assert jaxlm.load("out").classify("the cat sees it").label == "Sees"


def test_a_student_learns_and_loads_without_its_teacher(keys, trained, monkeypatch):
    run = trained("classifier", **keys)
    result = RunFolder(run).read_result()
    assert result["test"]["accuracy"] > 0.8 > 0.5 > result["test"]["majority"]["accuracy"]
    assert len(json.loads((run / "teacher.json").read_bytes())["weights_sha256"]) == 64
    monkeypatch.setattr(Teacher, "__init__", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    model = jaxlm.load(run)
    assert_close(model.eval(), result["test"])
    found = model.classify(["The CAT sees it", "a dog likes the big fox now"])
    assert [one.label for one in found] == ["Sees", "Likes"]
    assert_close(model.classify("the cat sees it").probabilities, found[0].probabilities)


def test_a_killed_student_ends_as_an_unbroken_one_even_if_the_cache_is_lost(
    keys, trained, corpus, shared_folder, cli
):
    whole, command = (
        trained("classifier", **keys),
        ["train", *tiny_flags("classifier", corpus, **keys)],
    )
    broken = shared_folder / "killed-student"
    process = Process(*command, f"--workdir={broken}", "--config.train.checkpoint_minutes=0.0003")
    process.wait_for(
        lambda: lines_written(broken) >= 3 and any(broken.glob("checkpoints/*/manifest.json"))
    )
    process.kill()
    process.finish(-signal.SIGKILL)
    for entry in shared_folder.glob("cache/teacher-v1/*.npz"):
        entry.write_bytes(b"damaged")
    code, _, log = cli(*command, f"--workdir={broken}")
    assert code == 0 and "Resuming" in log
    assert_same_run(whole, broken)


def test_a_teacher_that_cannot_serve_is_refused_by_cause(
    keys, trained, corpus, tmp_path, refused, monkeypatch
):
    def message(**more):
        return refused(
            "train", *tiny_flags("classifier", corpus, **keys | {"train__teacher": "t"} | more)
        )

    write_teacher(tmp_path / "t", model_type="gpt2")
    assert "t is a gpt2 with no onnx/model.onnx" in message()
    assert "leave out data.backwards" in message(data__backwards=True)
    write_teacher(tmp_path / "t")
    (tmp_path / "t/model.safetensors").write_bytes(b"cut short")
    assert "model.safetensors is damaged" in message()
    with pytest.raises(jaxlm.UsageError, match="has changed since this run began"):
        Teacher("t", trained("classifier", **keys))
    (tmp_path / "t/model.safetensors").unlink()
    assert "with no model.safetensors or" in message()
    shutil.rmtree(tmp_path / "t")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert 'pip install ".[hub]"' in message()


@pytest.mark.parametrize(("classes", "multiple"), [(2, False), (4, False), (2, True)])
def test_the_head_is_logistic_regression_and_leaves_out_a_class_with_no_text(classes, multiple):
    from scipy.special import expit, softmax
    from sklearn.linear_model import LogisticRegression

    vectors, labels = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % classes
    weights, biases = fit_head(
        vectors, np.eye(classes + 1, dtype=bool)[labels], np.ones(40), multiple
    )
    found = (
        expit(vectors @ weights + biases)
        if multiple
        else softmax(vectors @ weights + biases, axis=1)
    )
    wanted = LogisticRegression(C=30).fit(vectors, labels).predict_proba(vectors)
    assert_close(found, np.pad(wanted, [(0, 0), (0, 1)]), 1e-3)


def test_unlabelled_texts_move_the_boundary_into_the_gap_between_two_clusters():
    def at(degrees):
        return np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]

    labelled, truth = (
        at([-2, -1, 0, 1, 2, 3, 80, 81, 82, 83, 84, 85]),
        np.repeat(np.eye(2, dtype=bool), 6, axis=0),
    )
    unlabelled, weights = at(np.r_[np.linspace(0, 43, 40), np.linspace(80, 120, 40)]), np.ones(12)
    heads = (
        fit_head(labelled, truth, weights, False),
        fit_head_with_unlabelled(labelled, truth, weights, unlabelled),
    )
    assert [(at([50]) @ weight + bias).argmax() for weight, bias in heads] == [1, 0]


def test_ngrams_that_beat_the_teacher_improve_the_soft_labels(keys, corpus):
    def share_right(ngrams):
        config = tiny(
            "classifier",
            corpus,
            **keys | {"model__ngrams": ngrams, "student__augmented_texts": 200},
        )
        plan = Setup(config).plan()
        task, right = plan.stages[0].task, []
        for text, soft in zip(task.texts[-150:], task.arrays["targets"][-150:], strict=True):
            words = {plan.embeddings["embedding"][i] for i in text}
            if (
                len(
                    named := [
                        i for i, name in enumerate(task.labels.names) if name.lower() in words
                    ]
                )
                == 1
            ):
                right.append(soft[named[0]])
        return np.mean(right)

    assert share_right(True) > share_right(False) + 0.05


def test_the_head_learns_the_held_out_texts_and_validation_does_not_see_that(keys, tmp_path):
    rows = [{"text": line, "label": line.split()[2]} for line in dict.fromkeys(sentences(90, 0))]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    results = []
    for learns in False, True:
        settings = keys | {"data__train": "rows.jsonl", "student__learn_held_out": learns}
        results.append(jaxlm.train(tiny("classifier", None, **settings), tmp_path / str(learns)))
    plain, whole = (jaxlm.load(tmp_path / name) for name in ("False", "True"))
    assert_close(results[1]["valid"]["loss"], results[0]["valid"]["loss"], 0.01)
    assert_close(whole.eval()["loss"], results[1]["valid"]["loss"], 1e-4)
    held = [rows[row.place.row - 1] for row in whole._own_rows.documents()["valid"].rows]
    assert whole.eval(held)["loss"] < plain.eval(held)["loss"] - 0.02


def test_ngrams_that_trail_the_teacher_are_left_out_of_the_soft_labels():
    truth = np.eye(2, dtype=bool)[np.arange(200) % 2]
    strong, weak = (
        size * truth + np.random.default_rng(size).normal(size=truth.shape) for size in (3, 1)
    )
    assert mix_if_ngrams_lead(strong, weak, truth, np.ones(200), False) is None
    assert mix_if_ngrams_lead(weak, strong, truth, np.ones(200), False).ngram_weight > 1


def test_augmented_texts_are_new_never_empty_and_follow_the_seed():
    texts, units = [np.array([1]), np.arange(2, 9), np.arange(200) % 40], unit(np.eye(50) + 0.1)
    made, again, other = (
        [text.tolist() for text in augmented(texts, 200, units, seed)] for seed in (0, 0, 1)
    )
    assert made == again != other and all(0 < len(text) <= 128 for text in made)
    assert len(set(map(tuple, made))) > 120


# The torchvision that fastai brings may not fit this torch, and transformers would import it.
PEER = """
import json, sys
sys.modules["torchvision"] = None
from sentence_transformers import SentenceTransformer
names, texts = json.load(sys.stdin)
models = (SentenceTransformer(name, device="cpu") for name in names)
print(json.dumps([model.encode(texts, normalize_embeddings=True).tolist() for model in models]))
"""


def test_real_teachers_vectors_are_those_of_sentence_transformers():
    if not importlib.util.find_spec("sentence_transformers"):
        pytest.skip("it needs the peers extra")
    names = [f"sentence-transformers/all-{name}-v2" for name in ("MiniLM-L6", "mpnet-base")]
    names += ["intfloat/e5-small-v2"]
    try:  # The last has only ONNX, and is the first again.
        teachers = [Teacher(name, None, int8=False) for name in (*names, "Xenova/all-MiniLM-L6-v2")]
    except jaxlm.UsageError as error:
        if "could not be downloaded" not in str(error) and "will give" not in str(error):
            raise
        pytest.skip("the Hub cannot be reached")
    texts = ["Where is my card?", "", "Zoë paid 5 € twice, and wants one of them back. " * 11]
    given = json.dumps([names, texts]).encode()
    wanted = json.loads(subprocess.check_output([sys.executable, "-c", PEER], input=given))
    for vectors in *wanted, wanted[0]:
        teacher = teachers.pop(0)
        lines = [np.array(teacher.tokenizer.encode(text), int) for text in texts]
        found = teacher._run(lines, np.array(list(map(len, lines))))
        np.testing.assert_allclose(found, vectors, atol=1e-4, err_msg=teacher.about["name"])
