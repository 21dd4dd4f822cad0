"""The built-in corpus: prose from the installed Python's own documentation, so nothing is downloaded or shipped."""

import ast
import functools
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_TOKENS = 120_000
_RUN = 5  # Paragraphs in a row that go to the same split.
_PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "urllib")
_PROSE = re.compile(r"[A-Z][^=|{}<>]{40,}[.:]")


def _documents() -> Iterator[str]:
    try:
        from pydoc_data.topics import topics

        yield from topics.values()
    except ImportError:  # Some distributions leave it out.
        pass
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        yield from _docstrings(path)


def _docstrings(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            yield ast.get_docstring(node) or ""


@functools.cache
def builtin_labelled() -> dict[str, list[dict[str, str]]]:
    """The first paragraph of each docstring in some packages, labelled with its package."""
    labels: dict[str, str] = {}
    for package in _PACKAGES:
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
            paragraphs = (text.partition("\n\n")[0].split() for text in _docstrings(path))
            labels |= {" ".join(words): package for words in paragraphs if len(words) >= 5}
    splits: dict[str, list[dict[str, str]]] = {"train": [], "valid": [], "test": []}
    for number, (text, label) in enumerate(labels.items()):
        splits[{3: "valid", 7: "test"}.get(number % 10, "train")].append({"text": text, "label": label})
    return splits


@functools.cache
def builtin_corpus() -> dict[str, list[str]]:
    """Each split's paragraphs, in lower case with the punctuation split off. No paragraph occurs twice."""
    paragraphs: dict[str, int] = {}
    for document in _documents():
        for paragraph in document.split("\n\n"):
            if _PROSE.fullmatch(text := " ".join(paragraph.split())):
                tokens = re.findall(r"\w+(?:['’-]\w+)*|[.,;:()?!]", text.lower())
                paragraphs[" ".join(tokens)] = len(tokens) + 1
        if document and sum(paragraphs.values()) >= _TOKENS:
            break
    splits: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
    for number, paragraph in enumerate(paragraphs):
        splits[{7: "valid", 17: "test"}.get(number // _RUN % 20, "train")].append(paragraph)
    return splits
