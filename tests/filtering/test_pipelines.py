"""A model inside the user's own pipeline."""

import functools
import json
import math
import multiprocessing
import pickle
import shutil

import jax
import pytest

import jaxlm
from jaxlm.filtering.stand_ins import FastText, KenLM
from tests.helpers import TASKS, assert_close, sentences

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
LINES = ["the cat sees it", "zq xv kjw", *sentences(6, 1)]
USES = {
    "classifier": lambda model: model.classify(LINES[0]).probabilities,
    "seq2seq": lambda model: model.score((LINES[0], LINES[0])).log_prob,
    "cbow": lambda model: model["cat"],
}


@pytest.mark.parametrize("task", TASKS[1:])
def test_a_pickled_run_needs_no_folder_and_keeps_new_weights(task, trained, tmp_path):
    model = jaxlm.load(shutil.copytree(trained(task), tmp_path / "run"))
    model.params = jax.tree.map(lambda weight: 0.5 * weight, model.params)
    shutil.rmtree(tmp_path / "run")
    pickled = pickle.dumps(model)
    use = USES.get(task, lambda model: model.score(LINES[0]).log_prob)
    assert_close(use(pickle.loads(pickle.dumps(pickle.loads(pickled)))), use(model))


inherited = None


def score_with_inherited(line):
    return inherited.score(line).log_prob


def test_a_forked_process_uses_a_run_or_an_export(trained, exported, monkeypatch):
    jax.devices()
    changed = jaxlm.load(trained("sentence_lm"))
    changed.params = jax.tree.map(lambda weight: 0.5 * weight, changed.params)
    for model in (jaxlm.load(exported("sentence_lm")), jaxlm.load(trained("awd")), changed):
        wanted = [line.log_prob for line in model.score(LINES)]
        monkeypatch.setitem(globals(), "inherited", model)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_close(pool.map_async(score_with_inherited, LINES).get(60), wanted)
            assert_close(pool.apply_async(model.score, LINES[:1]).get(60).log_prob, wanted[0])


def test_what_needs_jax_is_refused_at_once_in_a_process_forked_from_it(trained):
    jax.devices()
    model = jaxlm.load(trained("sentence_lm"))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_close(pool.apply_async(model.eval, [LINES]).get(60), model.eval(LINES))
        with_cache = functools.partial(model.eval, cache=True)
        for work, given in ((with_cache, LINES), (model.save, "saved"), (model.export, "a.onnx")):
            with pytest.raises(jaxlm.JaxlmError, match="forked from one that had started JAX"):
                pool.apply_async(work, [given]).get(60)


def test_the_stand_ins_answer_as_kenlm_and_fasttext_do(exported):
    ours = KenLM(exported("sentence_lm"))
    line = "the gnu sees it"
    total = ours.model.score(line).log_prob / math.log(10)
    scores, lengths, unknown = zip(*ours.full_scores(line), strict=True)
    assert_close(
        [ours.score(line), sum(scores), ours.perplexity(line)], [total, total, 10 ** (-total / 5)]
    )
    assert_close(ours.score(line, eos=False), sum(scores[:-1]))
    assert unknown == (False, True, False, False, False) and lengths[0] == 2
    assert "cat" in ours and "gnu" not in ours

    classifier = FastText(exported("classifier"))
    found = classifier.model.classify(line)
    labels, probabilities = classifier.predict(line)
    assert labels == (f"__label__{found.label}",) and probabilities.tolist() == [found.probability]
    labels, probabilities = classifier.predict([line, line], k=-1)
    assert sorted(labels[1]) == sorted(classifier.labels) and len(probabilities) == 2
    assert classifier.predict(line, k=3, threshold=1.1)[0] == ()


def test_datasets_maps_in_two_processes(exported):
    datasets = pytest.importorskip("datasets")
    model = jaxlm.load(exported("sentence_lm"))

    def scored(batch):
        return {"perplexity": [line.perplexity for line in model.score(batch["text"])]}

    table = datasets.Dataset.from_dict({"text": LINES}).map(scored, batched=True, num_proc=2)
    assert_close(list(table["perplexity"]), scored({"text": LINES})["perplexity"], 1e-4)


def test_a_datatrove_pipeline_filters_in_two_processes(exported, tmp_path):
    pytest.importorskip("datatrove")
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.filters import LambdaFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / f"in/{name}.jsonl").write_text(
            "\n".join(json.dumps({"text": x}) for x in LINES)
        )
    model = KenLM(exported("sentence_lm"))
    steps = [
        JsonlReader(str(tmp_path / "in")),
        LambdaFilter(lambda document: model.perplexity(document.text) < 100),
        JsonlWriter(str(tmp_path / "out"), compression=None),
    ]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=str(tmp_path / "logs")).run()
    kept = [path.read_text().splitlines() for path in (tmp_path / "out").iterdir()]
    assert [[json.loads(line)["text"] for line in some] for some in kept] == [
        [LINES[0], *LINES[2:]]
    ] * 2
