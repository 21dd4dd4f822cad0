"""The n-gram peer of several benchmarks. It needs KenLM's `lmplz` on the path."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken


def kneser_ney(lines: Iterable[str], order: int, arpa: Path) -> Path:
    """Modified Kneser-Ney with no pruning. It is built once."""
    if not arpa.exists():
        command = [
            "lmplz",
            f"--order={order}",
            "--memory=2G",
            "--discount_fallback",
            f"--arpa={arpa}.draft",
        ]
        subprocess.run(
            command,
            input="".join(f"{line}\n" for line in lines).encode(),
            check=True,
            capture_output=True,
        )
        Path(f"{arpa}.draft").rename(arpa)
    return arpa


def four_gram(text: Path, arpa: Path) -> Path:
    """On the words that `data.normalize=speech` gives."""
    return kneser_ney(map(as_spoken, read_lines(text)), 4, arpa)
