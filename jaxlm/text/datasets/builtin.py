"""The built-in corpora, which are made on the spot, so that nothing is downloaded or shipped.

The prose is the installed Python's own documentation. The translator's pairs are dates as people
write them, and the same in ISO form.
"""

import ast
import datetime
import functools
import random
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_TOKENS = 120_000
_RUN = 5  # Paragraphs in a row that go to the same split.
_PACKAGES = (
    "asyncio",
    "email",
    "http",
    "importlib",
    "logging",
    "multiprocessing",
    "unittest",
    "urllib",
)
_PROSE = re.compile(r"[A-Z][^=|{}<>]{40,}[.:]")
_SIZES = {"train": 3000, "valid": 300, "test": 500}
# To the end of 2029.
_FIRST = datetime.date(1970, 1, 1)
_DAYS = 21_915
_MONTHS = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_ORDINALS = (  # noqa: SIM905
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
).split()
_ORDINALS += [*(f"twenty-{word}" for word in _ORDINALS[:9]), "thirtieth", "thirty-first"]
_FORMS = (
    "{day} {month} {year}",
    "{month} {day} {year}",
    "{weekday} {day} {month} {year}",
    "{weekday} {month} {day} {year}",
    "the {ordinal} of {month} {year}",
    "{month} the {ordinal} {year}",
    "in {year} on the {ordinal} of {month}",
)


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
        splits[{3: "valid", 7: "test"}.get(number % 10, "train")].append(
            {"text": text, "label": label}
        )
    return splits


@functools.cache
def builtin_corpus() -> dict[str, list[str]]:
    """Each split's paragraphs, in lower case with the punctuation split off.

    No paragraph occurs twice.
    """
    paragraphs: dict[str, int] = {}
    for document in _documents():
        for paragraph in document.split("\n\n"):
            text = " ".join(paragraph.split())
            if _PROSE.fullmatch(text):
                tokens = re.findall(r"\w+(?:['’-]\w+)*|[.,;:()?!]", text.lower())
                paragraphs[" ".join(tokens)] = len(tokens) + 1
        if document and sum(paragraphs.values()) >= _TOKENS:
            break
    splits: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
    for number, paragraph in enumerate(paragraphs):
        splits[{7: "valid", 17: "test"}.get(number // _RUN % 20, "train")].append(paragraph)
    return splits


def _in_words(date: datetime.date, chance: random.Random) -> str:
    month = _MONTHS[date.month - 1]
    return chance.choice(_FORMS).format(
        day=date.day,
        ordinal=_ORDINALS[date.day - 1],
        month=chance.choice([month, month[:3]]),
        year=date.year,
        weekday=_WEEKDAYS[date.weekday()],
    )


@functools.cache
def builtin_pairs() -> dict[str, list[tuple[str, str]]]:
    """No date occurs twice, so none of validation's or the test's is seen in training."""
    chance = random.Random(0)
    drawn_days = chance.sample(range(_DAYS), sum(_SIZES.values()))
    dates = (_FIRST + datetime.timedelta(days) for days in drawn_days)
    pairs = ((_in_words(date, chance), date.isoformat()) for date in dates)
    return {split: [next(pairs) for _ in range(size)] for split, size in _SIZES.items()}
