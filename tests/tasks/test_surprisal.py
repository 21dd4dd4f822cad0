import itertools
import json
import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxlm
from jaxlm.inference.lm.surprisal import answer_rows
from jaxlm.inference.unknown_words import SpellingWatch
from jaxlm.runs.setup import Setup
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.lookahead import read_expectations
from jaxlm.text.predictor import Predictor
from jaxlm.text.records.sources import Source
from jaxlm.text.scores import LineScore
from jaxlm.text.tokenizers.offsets import find_cuts
from jaxlm.text.tokenizers.rules import Characters, Tokenizer, Ulmfit
from jaxlm.text.tokenizers.spacing import spaced_by_rule
from jaxlm.text.tokenizers.subwords import HuggingFace, SentencePiece
from jaxlm.text.word_reader import WordReader
from tests.helpers import PLAIN_LM, assert_close, corpus_of, data_config, tiny

TEXTS = ["the cat sees the big dog now", "a gnu likes it", "the horse hears it"]
NEW = ["surprisal", "entropy", "unknown", "log_frequency"]


@pytest.fixture
def pieces(trained):
    keys = {"data__tokenizer": "sentencepiece", "data__pieces": 26, "train__max_steps": 1}
    return trained("awd", **keys, **PLAIN_LM)


def table(participants=1):
    rows = [
        {"who": who, "item": item, "position": position, "word": word, "rt": 1.5}
        for who in range(participants)
        for item, text in enumerate(TEXTS)
        for position, word in enumerate(text.split(), 1)
    ]
    return pd.DataFrame(rows)


class Bigrams(Predictor):
    rows = 1
    first_state = ()

    def __init__(self, vocabulary, odds):
        super().__init__(jaxlm.get_config("sentence_lm"), vocabulary)
        chance = np.random.default_rng(0).uniform(0.5, 1, (len(vocabulary),) * 2) * odds + 1e-30
        self.table = special.log_softmax(np.log(chance), axis=1)

    def window_length(self, rows):
        return 8

    def advance(self, state, tokens):
        return self.table[tokens], state

    def read(self, state, inputs, targets, lengths):
        return self.table[inputs, targets][np.arange(inputs.shape[1]) < lengths[:, None]], state


def hugging_face(folder, model, **settings):
    (folder / "tokenizer.json").write_text(json.dumps({"model": model, **settings}))
    return HuggingFace(folder / "tokenizer.json")


@pytest.mark.parametrize("kind", ["words", "characters", "pieces", "wordpiece", "bytes"])
def test_the_next_words_and_the_end_have_a_probability_of_one(kind, tmp_path):
    """Every way to go on from a word is listed, as far as ten tokens."""
    firsts, inner = {
        "words": (["a", "b"], None),
        "characters": (["<space>"], "a"),
        "pieces": (["▁a", "▁b"], "a"),
        "wordpiece": (["a", "b"], "##a"),
        "bytes": (["Ġa", "Ġ"], "a"),
    }[kind]
    tokens = [*firsts, *filter(None, [inner])]
    numbers = {token: number for number, token in enumerate(tokens)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    wordpiece = {"type": "WordPiece", "vocab": numbers | {"[UNK]": 3}, "unk_token": "[UNK]"}
    wordpiece |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    merging = {"type": "BPE", "vocab": numbers, "merges": [["Ġ", "a"]]}
    tokenizer = {
        "words": Tokenizer,
        "characters": Characters,
        "pieces": lambda: SentencePiece.train("text", ["a aa b ba\n"], 8),
        "wordpiece": lambda: hugging_face(tmp_path, wordpiece),
        "bytes": lambda: hugging_face(tmp_path, merging, pre_tokenizer=level),
    }[kind]()
    vocabulary = Vocabulary.build(tokens, [1] * len(tokens))
    processor = TextProcessor(tokenizer, vocabulary)
    odds = [0, 0, 1, *(0.2 if token == inner else 1 for token in vocabulary.tokens[3:])]
    network = Bigrams(vocabulary, np.array(odds))
    before = [firsts[0], *filter(None, [inner])]

    def scored(line):
        ids = vocabulary.encode(line)
        framed = network.framed(ids)
        (expected,) = read_expectations(network, processor.word_starts, [framed])
        log_probs = network.table[framed[:-1], framed[1:]]
        return LineScore.of(processor, "", line, ids, log_probs, _boundaries=expected.boundaries)

    total = 2 ** -scored(before).end_bits
    for first, more in itertools.product(firsts, range(10 if inner else 1)):
        line = [*before, first, *[inner] * more]
        bits_before = scored(line)._bits_before
        total += 2 ** (bits_before[len(before)] - bits_before[len(line)])
    assert total == pytest.approx(1, abs=1e-5)


def test_a_word_of_pieces_pays_for_its_end_and_not_for_its_space(pieces):
    model = jaxlm.load(pieces)
    starts = [token.startswith("▁") or token == "<eos>" for token in model.tokens]
    state, steps = model.initial_state(1), []
    for token in [model.start_id, *model.encode("horse hears")]:
        log_probs, state = model.step(state, [token])
        steps.append(np.exp(np.float64(log_probs[0])))
    line, edge = model.score("horse hears"), len(model.encode("horse"))
    ends = [-math.log2(steps[at][starts].sum()) for at in (edge, -1)]
    wanted = [line.bits[:edge].sum() + ends[0], line.bits[edge:-1].sum() + ends[1] - ends[0]]
    others = model.score(line.text, context=True), model.score(line.text, with_=model)
    for same in line, pickle.loads(pickle.dumps(line)), *others:
        assert_close([word.bits for word in same.words()], wanted)
        assert_close(sum(wanted) + same.end_bits, line.bits.sum())
    found = model.surprisal(pd.DataFrame({"item": 1, "word": ["horse", "hears"]}), by="item")
    assert_close(list(found.surprisal), wanted)
    assert_close(list(found.entropy), [stats.entropy(steps[at], base=2) for at in (0, edge)])


def test_a_shuffled_table_of_many_participants_comes_back_aligned(trained, exported, corpus):
    model = jaxlm.load(trained("sentence_lm"))
    given = table(3)
    words = [word for line in model.score(TEXTS * 3) for word in line.words()]
    counts = Counter((corpus / "train.txt").read_text().split())
    shares = [math.log((counts[word.word] + 1) / (counts.total() + 1)) for word in words]
    shuffled = given.sample(frac=1, random_state=0)
    for one, by in (model, "item"), (jaxlm.load(exported("sentence_lm")), ["who", "item"]):
        found = one.surprisal(shuffled, by, order="position")
        pd.testing.assert_frame_equal(found.drop(columns=NEW), shuffled)
        found = found.sort_index()
        assert_close(list(found.surprisal), [word.bits for word in words], 1e-4)
        assert list(found.unknown) == [word.word == "gnu" for word in words]
        assert_close(list(found.log_frequency), shares)


@pytest.mark.parametrize("ending", ["csv", "tsv", "txt", "jsonl", "parquet", "xlsx"])
def test_each_format_gives_the_data_frames_values(ending, exported, cli, caplog):
    given = table(2).sample(frac=1, random_state=1, ignore_index=True)
    given.loc[given.word == "big", "word"] = ""
    write, read, options = {
        "csv": (given.to_csv, pd.read_csv, {"sep": ";"}),
        "tsv": (given.to_csv, pd.read_csv, {"sep": "\t"}),
        "txt": (given.to_csv, pd.read_csv, {"sep": "\t"}),
        "jsonl": (given.to_json, pd.read_json, {"orient": "records", "lines": True}),
        "parquet": (given.to_parquet, pd.read_parquet, {}),
        "xlsx": (given.to_excel, pd.read_excel, {}),
    }[ending]
    write(f"in.{ending}", index=False, **options)
    run = exported("sentence_lm")
    code, _, _ = cli("surprisal", run, f"in.{ending}", "--by=Item", f"--out=out.{ending}")
    log = caplog.text
    assert code == 0 and "positions from column 'position'" in log and "Positions repeat" in log
    wanted = jaxlm.load(run).surprisal(given, "item")
    assert_close(read(f"out.{ending}", **options)[NEW].to_numpy(float), wanted[NEW].to_numpy())
    assert wanted.surprisal.isna().sum() == 2


def test_regions_add_up_and_a_column_of_sentences_fills_gaps(pieces):
    model = jaxlm.load(pieces)
    whole = model.surprisal(table(), "item")
    regions = pd.DataFrame({"item": 0, "region": ["the cat", "sees", "the big dog now"]})
    wanted = np.add.reduceat(whole[["surprisal", "log_frequency"]][:7].to_numpy(), [0, 2, 3])
    assert_close(
        model.surprisal(regions, "item")[["surprisal", "log_frequency"]].to_numpy(), wanted
    )
    some = table().query("position not in (1, 3)")
    found = model.surprisal(some.assign(sentence=[TEXTS[item] for item in some.item]), "item")
    assert_close(found[NEW].to_numpy(), whole.loc[some.index, NEW].to_numpy())


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda rows: rows.query("position != 3"), "item 0 has a gap at position 3"),
        (lambda rows: rows.query("position != 1"), "gap at position 1"),
        (lambda rows: rows.assign(item=0), "position 1 repeats in item 0, with another word"),
        (lambda rows: rows.drop(columns="position"), "repeats its words"),
        (lambda rows: rows.sort_values("position").drop(columns="position"), "repeats its words"),
        (lambda rows: rows[1:].assign(subject=rows.who).drop(columns="position"), "add subject"),
        (
            lambda rows: rows[:11].assign(kind=rows.item, item=0).rename(columns={"position": "n"}),
            "the positions in n start again within item 0; add kind to --by",
        ),
        (lambda rows: rows.assign(kind=rows.item, item=0), "another word; add kind to --by"),
        (lambda rows: rows.assign(position="first"), "'first' is not a whole number"),
        (
            lambda rows: rows.drop(columns="item"),
            "there is no column item; set --by to one of 'who'",
        ),
        (lambda rows: rows.drop(columns="word"), "set --text-column"),
    ],
)
def test_a_table_whose_texts_are_not_clear_is_refused(change, problem, exported, refused, caplog):
    caplog.set_level("ERROR", "jaxlm")
    change(table(2)).to_csv("in.csv", index=False)
    assert problem in refused("surprisal", exported("sentence_lm"), "in.csv", "--by=item")


@pytest.mark.parametrize(
    ("rows", "typed"),
    [
        ("it|was|true|,|and|(|so|)|left|.", "it was true, and (so) left."),
        ('she|said|"|no|,|"|to|"it|"|, too', 'she said "no," to "it", too'),
        ("the|dogs|'|owner|did|n't|say|'|no|'|to|$|5", "the dogs' owner didn't say 'no' to $5"),
        ("about|.5|...or|so||!", "about .5 ...or so!"),
        ("我|买了|3|本书，|用|Python|。", "我买了3本书，用Python。"),
    ],
)
def test_rows_are_joined_as_they_were_typed(rows, typed):
    assert "".join(spaced_by_rule(rows.split("|"))) == typed


@pytest.mark.parametrize(
    ("rows", "sentence", "typed"),
    [
        ("the|cat|,|(|it|)|sees|.", None, "the cat, (it) sees."),
        ("猫|3|只|。", None, "猫3只。"),
        ("the|big|-|cat|sees|!", "The big-cat sees ! Now", "the big-cat sees !"),
        ("the|c|a|t|sees", "the cat sees", "the cat sees"),
        ("the|cat|.|a|dog", ["the cat."] * 3 + ["a dog"] * 2, "the cat. a dog"),
    ],
)
def test_rows_cost_what_the_typed_text_does(rows, sentence, typed, pieces):
    model = jaxlm.load(pieces)
    given = pd.DataFrame({"item": 1, "word": rows.split("|")})
    found = model.surprisal(given.assign(sentence=sentence) if sentence else given, "item")
    assert_close(found.surprisal.sum(), sum(word.bits for word in model.score(typed).words()))
    assert (found.surprisal >= 0).all()


def test_an_apostrophe_on_its_own_row_is_read_with_the_word_around_it():
    tokenizer = Characters()
    tokenizer._spoken_case = "lower"
    cuts = find_cuts(tokenizer, ["Al", "'", "s", " cat"], tokenizer("Al's cat"))
    assert cuts.edges.tolist() == [0, 2, 2, 4, 8]


def test_a_row_that_ends_inside_a_token_pays_for_all_the_tokens_that_begin_so():
    vocabulary = Vocabulary.build(["so", "true", "true,", "true."], [1] * 4)
    processor = TextProcessor(Tokenizer(), vocabulary)
    network = Bigrams(vocabulary, np.array([0, 0, 1, 1, 1, 1, 1]))
    chances = np.exp(network.table[vocabulary.tokens.index("so")])
    given = Source(pd.DataFrame({"item": 1, "word": ["so", "true", ","]}), data_config())
    reader = WordReader(network, processor)
    _, word, comma = answer_rows(reader, SpellingWatch(processor), None, given, "item", None, None)
    wanted = -np.log2([chances[4:].sum(), chances[5] / chances[4:].sum()])
    assert_close([word.values[0], comma.values[0]], list(wanted))
    assert comma.values[1] is None  # No token begins there, so there is no entropy.


def test_a_model_of_split_text_keeps_a_mark_apart_and_a_misfit_is_reported(exported, caplog):
    model = jaxlm.load(exported("sentence_lm"))
    given = pd.DataFrame({"item": 1, "word": ["the", "cat", ","], "sentence": "the dog,"})
    found = model.surprisal(given, "item")
    assert_close(list(found.surprisal), [word.bits for word in model.score("the cat ,").words()])
    assert "do not spell out the column sentence" in caplog.text


def test_ulmfit_refuses_a_run_of_one_word_and_takes_entropy_after_its_opening():
    vocabulary = Vocabulary.build(["xxbos", "oh", "no"], [1] * 3)
    network = Bigrams(vocabulary, np.arange(6))
    watch = SpellingWatch(TextProcessor(Ulmfit(), vocabulary))

    def answers(text):
        given = Source(pd.DataFrame({"item": 1, "word": text.split()}), data_config(), "rows")
        return answer_rows(
            WordReader(network, watch.processor), watch, None, given, "item", None, None
        )

    with pytest.raises(jaxlm.UsageError, match=r"rows, row 1: .* ulmfit tokenizer merges 'no'"):
        answers("oh no no no no no")
    after_opening = np.exp(network.table[vocabulary.tokens.index("xxbos")])
    assert_close(answers("oh no no")[0].values[1], stats.entropy(after_opening, base=2))


@pytest.mark.parametrize(
    ("keys", "kept"),
    [({}, "the cat dog"), ({"min_count": 3}, "the cat"), ({"max_vocab": 1}, "the")],
)
def test_a_rare_word_has_no_count_of_its_own(keys, kept, tmp_path):
    words = ["the"] * 40 + ["cat"] * 3 + ["dog"] * 2 + ["482913"]
    (tmp_path / "text.txt").write_text("\n".join(words))
    keys = {f"data__{key}": value for key, value in keys.items()}
    keys |= {"data__tokenizer": "whitespace", "data__train": "text.txt", "data__valid": "text.txt"}
    Setup(tiny("sentence_lm", None, **keys)).plan().save(tmp_path)
    counts = Counter(word for word in words if word in kept.split())
    wanted = np.log([(counts[word] + 1) / (len(words) + 1) for word in words])
    assert_close(Frequencies.load(tmp_path).log_shares(words), wanted)


def test_exporting_an_older_run_drops_its_rare_counts(trained):
    model = jaxlm.load(trained("awd"))
    text = corpus_of(["the cat", "the 482913"])
    model._frequencies = Frequencies.count(text, Tokenizer())  # As such a run has them.
    model.export("out", "portable")
    found = jaxlm.load("out").surprisal(pd.DataFrame({"n": 1, "word": ["the", "482913"]}), "n")
    assert_close(list(found.log_frequency), list(np.log([3 / 5, 1 / 5])))


def test_one_column_that_numbers_the_rows_gives_their_order_and_two_are_refused(exported):
    model = jaxlm.load(exported("sentence_lm"))
    given = table().rename(columns={"position": "nth"}).sort_values("word")
    wanted = model.surprisal(table(), "item").loc[given.index, NEW]
    pd.testing.assert_frame_equal(model.surprisal(given, "item")[NEW], wanted)
    with pytest.raises(jaxlm.UsageError, match=r"set order to one of 'nth', 'from_end'$"):
        model.surprisal(given.assign(from_end=20 - given.nth), "item")
    with pytest.raises(jaxlm.UsageError, match=r"set text_column to one of 'word', 'IA_LABEL'$"):
        model.surprisal(given.assign(IA_LABEL=given.word), "item")


def test_a_word_that_excel_converted_is_refused_by_its_cell(exported, refused):
    pd.DataFrame({"item": 1, "word": ["it", "is", True]}).to_excel("a.xlsx", index=False)
    message = refused("surprisal", exported("sentence_lm"), "a.xlsx", "--by=item")
    assert "a.xlsx, line 4: Excel has turned cell B4 into True" in message


def test_minimal_pairs_count_a_tie_as_half(trained, exported, cli, refused, tmp_path):
    good, bad = "the cat sees it", "it sees cat the"
    rows = [
        (good, bad, "order"),
        (good, bad, "order"),
        (bad, good, "order"),
        (good, f" {good}", "same"),
    ]
    frame = pd.DataFrame(rows, columns=["sentence_good", "sentence_bad", "UID"])
    frame.assign(linguistics_term="all").to_json("blimp.jsonl", orient="records", lines=True)
    frame.set_axis(["Good", "Bad", "note"], axis=1).to_csv("mine.csv", index=False)
    frame.set_axis(["a", "b", "c"], axis=1).to_csv("odd.csv", index=False)
    run = trained("sentence_lm")
    found = json.loads(cli("eval", run, "--pairs", "blimp.jsonl", "mine.csv")[1])
    assert (found["accuracy"], found["pairs"], found["ties"]) == (0.625, 8, 2)
    assert list(found["paradigms"]) == ["mine", "order", "same"]
    assert found["phenomena"]["all"]["pairs"] == 4
    interval = stats.binomtest(2, 3).proportion_ci(method="wilson")
    assert_close(found["paradigms"]["order"]["interval"], list(interval))
    assert jaxlm.load(exported("sentence_lm")).eval(pairs=frame)["accuracy"] == 0.625
    assert "--text-column=GOOD,BAD" in refused("eval", run, "--pairs", "odd.csv")
    assert (
        json.loads(cli("eval", run, "--pairs=odd.csv", "--text-column=b,a")[1])["accuracy"] == 0.375
    )


def test_shaded_words_stay_text(trained, cli, tmp_path):
    page = jaxlm.load(trained("sentence_lm")).score("the <script>$x$</script> cat")._repr_html_()
    assert "<script" not in page and "&lt;script&gt;" in page and page.count(" bits") == 3
    cli("report", trained("sentence_lm"))
    assert ' bits">the</span>' in (tmp_path / "report.html").read_text()
