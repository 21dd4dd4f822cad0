"""A trained translator's verbs."""

import json
import shutil
from pathlib import Path

import pytest
import sacrebleu

import jaxlm
from jaxlm.inference.translator.metrics import error_rates
from jaxlm.runs.setup import Setup
from jaxlm.store.run_folder import RunFolder
from tests.helpers import (
    PLAIN_LM,
    TINY,
    as_source,
    assert_close,
    curve,
    edit_saved_file,
    metrics,
    sentences,
    tiny,
)
from tests.loading import loaded_once  # noqa: F401

TARGETS = sentences(30, 2)
SOURCES = [as_source(line) for line in TARGETS]
NO_DROPOUT = {f"model__{name}_dropout": 0.0 for name in ("input", "hidden", "output")}


@pytest.fixture(scope="module")
def run(trained):
    widths = {f"model__{name}_size": 16 for name in ("source_embedding", "embedding", "attention")}
    widths |= {"model__encoder_units": "32", "model__decoder_units": "32"}
    return trained("seq2seq", train__epochs=8, train__best_by="chrf", **widths, **NO_DROPOUT)


@pytest.fixture(scope="module")
def translator(run):
    return jaxlm.load(run)


def test_it_learns_and_its_figures_are_sacrebleus(run, translator, corpus, cli):
    ours, result = translator.translate(SOURCES), RunFolder(run).read_result()
    bleu = sacrebleu.BLEU()
    wanted = {
        "bleu": bleu.corpus_score(ours, [TARGETS]).score,
        "bleu_signature": str(bleu.get_signature()),
    }
    wanted |= {"chrf": sacrebleu.corpus_chrf(ours, [TARGETS]).score, "pairs": 30}
    wanted |= {"exact_match": sum(map(str.__eq__, ours, TARGETS)) / 30}
    assert_close({key: result["test"][key] for key in wanted}, wanted)
    assert wanted["bleu"] > 50 and result["valid"]["chrf"] == max(
        record["chrf"] for record in metrics(run, "valid")
    )
    for texts in (
        [],
        [corpus / "pairs/test.src", corpus / "pairs/test.txt"],
        [corpus / "pairs/test"],
    ):
        assert_close(json.loads(cli("eval", run, *texts)[1]), result["test"])
    scores = translator.score(list(zip(SOURCES, TARGETS, strict=True)))
    assert_close(
        -sum(score.log_prob for score in scores), result["test"]["loss"] * result["test"]["tokens"]
    )


def test_a_hypothesis_has_the_log_probability_that_score_gives(translator, trained):
    lines = [*SOURCES[:4], ""]
    for options in ({}, {"lm": trained("sentence_lm"), "lm_weight": 0.5}):
        for source, ranked in zip(lines, translator.search(lines, nbest=3, **options), strict=True):
            assert len({found.text for found in ranked}) == (3 if source else 1)
            for found in ranked:
                assert_close(found.log_prob, translator.score(source, found.text).log_prob, 1e-4)


@pytest.mark.parametrize("kind", ["awd", "sentence_lm"])
def test_fusion_adds_the_language_models_own_score(kind, translator, trained):
    lm = jaxlm.load(trained(kind))
    for found in next(
        translator.search(SOURCES[0], nbest=3, length_penalty=0, lm=lm, lm_weight=0.7)
    ):
        assert_close(found.score, found.log_prob + 0.7 * lm.score(found.text).log_prob, 1e-4)


def test_a_language_model_that_lacks_target_words_is_refused_with_a_fix_that_works(
    run, trained, refused, cli
):
    edit_saved_file(
        shutil.copytree(trained("awd"), Path("lm")), "vocabulary.json", '"cat"', '"gnu"'
    )
    message, short = refused("translate", run, "--lm=lm"), {"train__max_steps": 1, **PLAIN_LM}
    assert "lacks" in message and f"--config.data.vocabulary={run}" in message
    assert (
        cli("translate", run, f"--lm={trained('awd', data__vocabulary=run, **short)}", stdin="a\n")[
            0
        ]
        == 0
    )
    assert "only a language model" in refused("translate", run, f"--lm={run}")


def test_a_translation_is_the_same_alone_and_in_any_batch(translator):
    lines = [*SOURCES[:9], " ".join(SOURCES[:5]), "unheard of"]
    alone = [translator.translate(line) for line in lines]
    assert (
        translator.translate(lines)
        == alone
        == translator.translate(lines[::-1], batch_size=3)[::-1]
    )


def test_each_line_gets_one_line_however_odd(run, translator, cli, caplog):
    lines = ["", SOURCES[0], " \t", "x\u2028y\x0cz", " ".join(SOURCES * 20), SOURCES[1]]
    code, out, _ = cli("translate", run, stdin="\n".join(lines))
    found = out.split("\n")
    assert (code, len(found), found[0], found[2]) == (
        0,
        7,
        "",
        "",
    ) and "line 5 has over 200 tokens" in caplog.text
    assert [found[1], found[5]] == translator.translate(SOURCES[:2]) and len(found[4].split()) > 50
    assert cli("translate", run)[:2] == (0, "")


def test_rescore_reads_the_n_best_lists(run, translator, trained, cli):
    for form in ([], ["--json"]):
        _, lists, _ = cli(
            "translate", run, "--nbest=3", "--beam=3", *form, stdin="\n".join(["", *SOURCES[:2]])
        )
        assert lists.count("\n") == 7
        _, out, _ = cli("rescore", trained("awd"), "--lm-weight=0", stdin=lists)
        assert out.splitlines() == [
            f"{i}\t{t}" for i, t in enumerate(translator.translate(["", *SOURCES[:2]], beam=3))
        ]


def test_score_takes_tabs_or_two_files(run, cli, refused, tmp_path, corpus):
    sources, targets = corpus / "pairs/test.src", corpus / "pairs/test.txt"
    joined = "".join(f"{a}\t{b}\n" for a, b in zip(SOURCES, TARGETS, strict=True))
    assert (
        cli("score", run, stdin=joined)[:2]
        == cli("score", run, sources, f"--targets={targets}")[:2]
    )
    assert cli("score", run, "--max-perplexity=1e9", stdin=joined)[1] == joined
    assert "has 2 lines and" in refused("score", run, f"--targets={targets}", stdin="a\nb\n")
    assert "line 2: expected a source and a target" in refused("score", run, stdin="a\tb\nc\n")
    assert "--context does not apply" in refused("score", run, "--context")
    assert "its commands are eval, score, translate, export" in refused("generate", run)


def test_the_heat_map_the_report_and_the_export(run, translator, cli, refused, tmp_path):
    assert cli("translate", run, "--attention=map.svg", stdin="\ntac $<b>$\n")[0] == 0
    assert "$&lt;b&gt;$" in (tmp_path / "map.svg").read_text()
    assert "must end in" in refused("translate", run, "--attention=map.txt")
    assert cli("report", run)[0] == 0
    sample = as_source(sentences(1, 1)[0])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert sample in page and translator.translate(sample) in page
    assert cli("export", run, "words.txt")[1].split() == ["words.txt", "words.source.txt"]
    assert "\ntac " in (tmp_path / "words.source.txt").read_text(encoding="utf-8")


def test_subwords_and_characters_from_a_table_load_without_the_data(tmp_path, one_bucket):
    (tmp_path / "data").mkdir()
    table = tmp_path / "data/pairs.tsv"
    table.write_text(
        "".join(f"{as_source(line)}\t{line}\n" for line in sentences(100, 0)), encoding="utf-8"
    )
    keys = {"data__source": None, "data__target": None, "data__train": table, "train__max_steps": 1}
    keys |= {
        "data__tokenizer": "characters",
        "data__source_tokenizer": "sentencepiece",
        "data__pieces": 40,
    }
    result = jaxlm.train(tiny("seq2seq", None, **keys, **NO_DROPOUT), tmp_path / "run")
    assert_close(jaxlm.load(tmp_path / "run").eval(), result["valid"])
    assert "word_error_rate" not in result["valid"]
    shutil.rmtree(tmp_path / "data")
    model = jaxlm.load((tmp_path / "run").rename(tmp_path / "moved"))
    assert next(model.search("eht tac"))[0].source_tokens[0].startswith("▁")
    assert model.score("eht tac", "a c").tokens == ["a", "<space>", "c", "<eos>"]


def test_a_run_starts_from_another(run, corpus, tmp_path):
    keys = {"train__init_from": run, "optim__learning_rate": 1e-6, "train__max_steps": 1}
    keys |= {key: ... for key in TINY["seq2seq"] if key.startswith("model.")}
    result = jaxlm.train(tiny("seq2seq", corpus, **keys, **NO_DROPOUT), tmp_path)
    assert_close(result["valid"]["loss"], RunFolder(run).read_result()["valid"]["loss"], 1e-3)


def test_the_reference_preset_learns_at_a_small_size(corpus, tmp_path, refused):
    keys = {
        "data.dir": corpus / "pairs",
        "data.source": "src",
        "data.target": "txt",
        "train.epochs": 3,
    }
    keys |= {"model.encoder_units": "8,8", "model.decoder_units": "8,8", "model.embedding_size": 8}
    keys["data.min_count"] = 1
    jaxlm.train(jaxlm.get_config("seq2seq:reference", keys), tmp_path / "run")
    assert curve(tmp_path / "run", "valid") == sorted(
        curve(tmp_path / "run", "valid"), reverse=True
    )
    assert "no attention" in refused("translate", "run", "--attention=map.png")


def test_error_rates_count_each_source_once_against_its_nearest_reference():
    rows = [
        ("read", "r i d", "r e d"),
        ("cat", "k a", "k a t"),
        ("", "", ""),
        ("read", "r i d", "r i d"),
    ]
    rows += [("one", "o n e", "w a n"), ("one", "o n e", "w o n e s"), ("a", "a", "a")]
    sources, outputs, references = (
        [text.split() for text in side] for side in zip(*rows, strict=True)
    )
    wanted = {
        "word_error_rate": 100 * 2 / 4,
        "symbol_error_rate": 100 * (1 + 2) / (3 + 3 + 5 + 1),
        "words": 4,
    }
    assert error_rates(sources, outputs, references) == wanted


def test_a_run_that_is_ranked_by_an_error_rate_reports_it_in_place_of_bleu(trained, cli, caplog):
    run = trained("seq2seq", train__best_by="symbol_error_rate")
    valid = RunFolder(run).read_result()["valid"]
    assert valid["symbol_error_rate"] == min(
        record["symbol_error_rate"] for record in metrics(run, "valid")
    )
    assert "bleu" not in valid
    first, second = sources = sorted(set(SOURCES))[:2]
    said = jaxlm.load(run).translate(sources)
    Path("words.tsv").write_text(
        f"{first}\tit it\n{second}\t{said[1]} gnu\n{first}\t{said[0]}\n", encoding="utf-8"
    )
    found = json.loads(cli("eval", run, "words.tsv", "--text-column=0,1")[1])
    assert (found["word_error_rate"], found["words"], found["pairs"]) == (50, 2, 3)
    assert_close(found["symbol_error_rate"], 100 / (len(" ".join(said).split()) + 1))
    assert (
        cli("export", run, "small", "--format=portable")[0] == 0
        and "its symbol error rate is" in caplog.text
    )


def test_the_g2p_preset_spells_out_names_of_several_words_and_keeps_rare_symbols():
    words = [("hà nội", "h aː n o j"), ("an giang", "ʔ aː n z aː ŋ")]
    (stage,) = (
        Setup(jaxlm.get_config("seq2seq:g2p", {"data.train": words, "data.valid": words}))
        .plan()
        .stages
    )
    source, target = (processor.vocabulary.tokens for processor in stage.task.searcher.processors)
    assert {"h", "\u0323", "<space>"} <= set(source) and {"aː", "ŋ"} <= set(target)
    assert stage.best_by == ("word_error_rate", 1)


def test_few_pairs_get_few_shapes_unless_more_are_asked_for():
    def shapes(most):
        pairs = [("a" * length, "b" * length) for length in range(1, 40)]
        config = jaxlm.get_config(
            "seq2seq", {"data.train": pairs, "data.valid": pairs, "train.batch_shapes": most}
        )
        return len(set(Setup(config).plan().stages[0].task.train_batches(0).shapes[:, 1]))

    assert shapes(None) == 2 and shapes(7) > 5
