"""What the methods take from a program, and what they log in one."""

import collections
import logging

import pandas
import pyarrow
import pytest

import jaxlm
from tests.helpers import as_source, sentences

LINE = "the cat sees it"
RUN_COMMANDS = {"awd": "score", "classifier": "classify", "seq2seq": "translate"}


def shown(result):
    return getattr(result, "log_prob", None) or getattr(result, "probabilities", result)


@pytest.mark.parametrize("task", RUN_COMMANDS)
def test_one_record_is_one_input_and_a_table_has_one_in_each_row(task, trained):
    verb = getattr(jaxlm.load(trained(task)), RUN_COMMANDS[task])
    column, text = ("source", as_source(LINE)) if task == "seq2seq" else ("text", LINE)
    record, wanted = {"id": 7, column: text, "note": "n"}, shown(verb(text))
    frame = pandas.DataFrame([record], index=["first"])
    for one in (record, collections.namedtuple("Row", record)(**record), frame.iloc[0]):
        assert shown(verb(one)) == wanted
    for many in (
        [record],
        iter([record]),
        frame,
        frame[column],
        frame.itertuples(),
        pyarrow.table(frame),
    ):
        assert list(map(shown, verb(many))) == [wanted]
    assert shown(verb({"a": text, "b": "big dog"}, text_column="a")) == wanted
    for wrong in (
        None,
        7,
        b"the cat",
        [None],
        [text, 1.5],
        [b"cat"],
        {column: None},
        {column: [text, text]},
        object(),
    ):
        with pytest.raises(jaxlm.UsageError):
            verb(wrong)


def test_the_other_verbs_take_one_record_and_refuse_what_is_not_text(trained):
    model, translator, vectors, classifier = (
        jaxlm.load(trained(t)) for t in ("awd", "seq2seq", "cbow", "classifier")
    )
    pair = as_source(LINE), LINE
    for one in (pair, dict(zip(("source", "target"), pair, strict=True))):
        assert translator.score(one).log_prob == translator.score(*pair).log_prob
    assert model.rescore({"id": "a", "text": LINE}).best == {"a": LINE}
    assert model.generate({"text": "the"}, max_tokens=2) == model.generate("the", max_tokens=2)
    assert model.eval({"text": LINE})["tokens"] == 5 and None not in vectors
    methods = [
        model.generate,
        model.encode,
        model.rescore,
        model.eval,
        translator.score,
        translator.eval,
    ]
    methods += [
        vectors.similar,
        vectors.__getitem__,
        vectors.eval,
        classifier.eval,
        classifier.classify_table,
    ]
    for method in (
        *methods,
        lambda x: model.decode_ctc(x, ["<blk>", "a"]),
        lambda x: translator.score(["a"], [x]),
    ):
        with pytest.raises(jaxlm.UsageError):
            method(None)


@pytest.mark.parametrize("task", RUN_COMMANDS)
def test_a_method_logs_no_text_and_judges_unknown_words_once_over_many_calls(task, trained, caplog):
    verb, caplog_level = (
        getattr(jaxlm.load(trained(task)), RUN_COMMANDS[task]),
        caplog.at_level(logging.DEBUG, "jaxlm"),
    )
    usual = [as_source(line) if task == "seq2seq" else line for line in sentences(200, 0)]
    with caplog_level:
        verb("ZOE ZAPP ZIMMER")
        verb(usual)
        assert not caplog.messages
        for number in range(12):
            verb([f"secret{number} words about someone else"] * 50)
    assert (
        len(caplog.messages) == 1 and "are unknown" in caplog.text and "secret" not in caplog.text
    )
