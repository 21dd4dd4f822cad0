"""A page's samples, and the output that it shows for them. CONTRIBUTING.md describes the markup."""

import math
import re
from dataclasses import dataclass

TOLERANCE = 0.1
_BLOCK = re.compile(
    r"^```(sh|python)\n((?s:.*?))^```\n(?:\n```text output(.*)\n((?s:.*?))^```$)?", re.M
)
_COMMAND = re.compile(r".*<<'EOF'\n(?s:.*?)^EOF$|(?:.*\\\n)*.+", re.M)
_NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:,\d{3}\b)*(?:\.\d+)?(?:e[-+]\d+)?")


@dataclass(frozen=True)
class Sample:
    language: str
    code: str
    output: str | None
    options: dict[str, str]  # The words after `output`.
    span: tuple[int, int]  # Where the output is in the page.

    @property
    def commands(self):
        """A shell sample's. Those that install or benchmark are for people and CI."""
        found = (command for command in _COMMAND.findall(self.code) if not command.startswith("#"))
        return [
            command
            for command in found
            if not re.search(r"\bpip install\b(?!.*train\.py)|-m benchmarks", command)
        ]

    @property
    def config_file(self):
        """The name to save a Python sample under, if its first line gives one."""
        return (found := re.match(r"# (\w+\.py)\n", self.code)) and found[1]


def samples(text):
    for block in _BLOCK.finditer(text):
        options = dict(word.partition("=")[::2] for word in (block[3] or "").split())
        assert set(options) <= {"same", "varies", "within"}, block[3]
        yield Sample(block[1], block[2], block[4], options, block.span(4))


def download(command):
    """The name of the file that a command fetches, if it does."""
    return command.rpartition("/")[2] if command.startswith("curl ") else None


def check_output(sample, printed, same_job):
    """The lines, columns and words must be those shown, and a table's whole numbers.

    If the job is the page's own and not a shrunken one, the other numbers must be near too, seconds
    aside.
    """
    shown, lines = sample.output.splitlines(), printed.splitlines()
    problem = f"the page shows\n{sample.output}but this:\n{sample.code}printed\n{printed}"
    varies = sample.options.get("varies", "").split(",")
    if varies == ["any"]:
        assert lines[:1] == shown[:1], problem
        return
    assert len(shown) == len(lines), problem
    for pair in zip(shown, lines, strict=True) if varies != ["all"] else ():
        rows = [re.sub(r"\bin [\d,]+ s\b", "in some seconds", line).split("\t") for line in pair]
        assert len(rows[0]) == len(rows[1]), problem
        for column, (wanted, found) in enumerate(zip(*rows, strict=True), 1):
            if str(column) in varies:
                continue
            assert _NUMBER.sub("0", wanted) == _NUMBER.sub("0", found), problem
            assert wanted == found or not wanted.isdecimal(), problem
            for a, b in zip(_numbers(wanted), _numbers(found), strict=True) if same_job else ():
                within = float(sample.options.get("within", 0.01))
                assert math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=within), problem


def _numbers(text):
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
