"""Each name in backticks, in the manual or in a docstring or comment, is of something that exists.

The changelog is left out, since it names what is gone.
"""

import ast
import functools
import pkgutil
import re

import pytest

import jaxlm
from jaxlm.cli import make_parser
from jaxlm.config.loading import flatten, shipped_configs
from tests.helpers import ROOT
from tests.quick import QUICK

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [*(ROOT / "jaxlm").rglob("*.py"), *(ROOT / "configs").glob("*.py")]
KEYS = {key for name in shipped_configs() for key in flatten(jaxlm.get_config(name))}
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
COMMANDS = make_parser().get_default("commands")
FLAGS = {flag for parser in COMMANDS.values() for flag in parser._option_string_actions}
# Names that belong to other tools, to data, or to the reader's own files.
FOREIGN = re.compile(
    r"(kenlm|pyctcdecode|fasttext|flax|nn|jax)\..*|.*\.(txt|csv|de|en|log|onnx|json|JOB)|.*_\d(_\w+)?"
    r"|AWS_.*|GLIBC_TUNABLES|--gpus-per-task|--xla_.*|(dev|test)_other|tiny_shakespeare|__label__x"
    r"|card_arrival|Nbest_recog|flatten_dict|load_facebook_model|CalibratedClassifierCV|n_jobs"
    r"|O(ff|n)lineRecognizer|modified_beam_search|ModuleList"
)
# These pages also speak of the code in one more folder.
ALSO = {"CONTRIBUTING.md": "tests", "benchmarks.md": "benchmarks"}
_FENCED = re.compile(r"^ *```.*?^ *```", re.M | re.S)


def code_and_prose(path):
    """A page's samples and the rest; or a module's code, and its docstrings and comments."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return "\n".join(_FENCED.findall(text)), _FENCED.sub("", text)
    tree = ast.parse(text)
    prose = re.findall(r"(?:^|  )# .*", text, re.M)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            prose.append(str(node.value.value))
            node.value.value = ""
    return ast.unparse(tree), "\n".join(prose)


@functools.cache
def words_in(*paths):
    return {word for path in paths for word in re.findall(r"--[\w-]+|\w+", code_and_prose(path)[0])}


@functools.cache
def tracked():
    return [f"/{path.relative_to(ROOT)}" for path in ROOT.glob("[jctb]*/**/*.py")] + ["/train.py"]


def resolves(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def exists(name, path):
    """Whether it does, or does not look like a module, function, flag or key."""
    others = words_in(*(ROOT / ALSO[path.name]).rglob("*.py")) if path.name in ALSO else set()
    words = words_in(*SOURCES) | words_in(path) | others
    name = re.sub(r"^--config\.(?=[a-z]+\.|seed)", "", re.split(r"[=(]|::", name)[0])
    is_ours = name.partition(".")[0] in ("jaxlm", *SECTIONS)
    if name in KEYS or FOREIGN.fullmatch(name) or (path.name == "migrating.md" and not is_ours):
        return True
    if re.fullmatch(r"--[a-z][\w-]*", name):
        return name in FLAGS | others
    if re.fullmatch(r"[\w/]+\.py", name):
        return any(file.endswith(f"/{name}") for file in tracked())
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", name):
        return True
    first, *rest = name.split(".")
    if first in ("jaxlm", "benchmarks", "tests"):
        return resolves(name)
    if first in SECTIONS and len(rest) == 1:
        return first == "model" and rest[0] in words_in(*(ROOT / "jaxlm/inference").rglob("*.py"))
    is_plain_word = name.isalpha() and not re.search("[a-z][A-Z]", name)
    return is_plain_word or words >= {first, *rest}


def missing(prose, path):
    spans = re.findall(r"`([^`\n]+)`", prose)
    commands = [span.split() for span in spans if span.partition(" ")[0] in ("jaxlm", *COMMANDS)]
    flags = [word for words in commands for word in words if word.startswith("--")]
    names = [span for span in spans if " " not in span.partition("(")[0]]
    return sorted({name for name in names + flags if not exists(name, path)})


def test_every_name_exists():
    found = {str(path): missing(code_and_prose(path)[1], path) for path in PAGES + SOURCES}
    assert not {path: names for path, names in found.items() if names}


@pytest.mark.parametrize(
    "name",
    [
        *("codec.Codec", "document_splits", "jaxlm.text.gone", "text/gone.py", "GoneReader()"),
        *("--gone=1", "train.gone", "--config.optim.gone=1", "model.gone", "score --gone"),
    ],
)
def test_each_kind_of_missing_name_is_noticed(name):
    assert missing(f"See `{name}`, `jaxlm.load`, `--top-k=5` and `train.epochs`.", PAGES[0]) == [
        name.removeprefix("score ")
    ]


@pytest.mark.parametrize("entry", QUICK)
def test_each_of_the_quick_tests_exists(entry):
    path, _, name = entry.partition("::")
    assert (ROOT / path).exists()
    assert not name or f"def {name}" in (ROOT / path).read_text(encoding="utf-8")
