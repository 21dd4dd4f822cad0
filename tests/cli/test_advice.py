"""An error's advice names only what its reader can type."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import jaxlm
from jaxlm.cli import make_parser
from jaxlm.errors import FileError, for_caller
from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.inference.translator.model import Translator
from tests.helpers import ROOT

COMMANDS = make_parser().get_default("commands")
FILES = {
    "three.csv": "id,a,b\nu,the cat,sees it\nv,a dog,likes it\n",
    "no_id.csv": "name,text\nu,the cat\n",
    "two_ids.csv": "id,id,text\nu,u,the cat\n",
    "lists.jsonl": '{"id": "u", "text": "the cat"}\n',
    "twice.txt": "u the cat\nu a dog\n",
}


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("name", "command", "advice"),
    [
        ("sentence_lm", "rescore no_id.csv", "one column called id"),
        ("sentence_lm", "rescore two_ids.csv", "one column called id"),
        ("sentence_lm", "rescore lists.jsonl --references=three.csv", "one called text"),
        ("sentence_lm", "rescore lists.jsonl --references=twice.txt", "an id of its own\n"),
        ("sentence_lm", "score three.csv", "set --text-column"),
        ("sentence_lm", "eval three.csv", "set --text-column"),
        ("sentence_lm", "eval --pairs three.csv", "--text-column=GOOD,BAD"),
        ("sentence_lm", "surprisal no_id.csv --by=item", "set --by"),
        ("seq2seq", "eval three.csv", "set --text-column"),
        ("seq2seq", "eval three.csv --text-column=a", "two columns in --text-column"),
    ],
)
def test_a_command_names_only_its_own_flags(name, command, advice, trained, refused):
    verb, *words = command.split()
    message = refused(verb, trained(name), *words)
    assert advice in message and not re.search(r"\bdata\.\w", message)
    assert set(re.findall(r"--[\w-]+", message)) <= set(COMMANDS[verb]._option_string_actions)


def test_a_method_names_its_arguments(trained):
    model = jaxlm.load(trained("sentence_lm"))
    with pytest.raises(jaxlm.UsageError, match=r"as in `text_column=GOOD,BAD`$"):
        model.eval(pairs="three.csv")
    with pytest.raises(jaxlm.UsageError, match=r"^`pairs` takes no .*`ngram` or `with_`$"):
        model.eval(pairs="three.csv", cache=True)


def test_a_files_name_and_quoted_text_are_not_taken_for_flags():
    error = FileError("--a.txt", "it's 'x --by y' in a--b; use `jaxlm score --tokens` or --top-p")
    assert str(error) == "--a.txt it's 'x --by y' in a--b; use `jaxlm score --tokens` or `top_p`"
    assert for_caller("set --config.data.dir=FOLDER") == "set data.dir=FOLDER"


def test_every_flag_that_shared_code_names_is_an_argument_in_python_too():
    classes = LanguageModel, Classifier, Translator
    methods = [one for kind in classes for _, one in inspect.getmembers(kind, inspect.isfunction)]
    functions = jaxlm.train, jaxlm.load, jaxlm.filter_corpus, jaxlm.import_run
    known = {name for one in (*methods, *functions) for name in inspect.signature(one).parameters}
    named = set()
    for path in set(ROOT.glob("jaxlm/**/*.py")) - set(ROOT.glob("jaxlm/cli/*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in set(nodes) - docstrings:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                in_python = for_caller(re.sub(r"`.*?`|--m(in|ax)-$|--xla\S+", "", node.value))
                named |= set(re.findall(r"`(\w+)[^`]*`", in_python))
    assert {"order", "workdir"} <= named <= known, named - known
