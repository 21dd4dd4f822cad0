"""The n-gram peer of the speech benchmarks. It needs KenLM's `lmplz` on the path."""

import subprocess
from pathlib import Path

from jaxlm.text.readers.decoding import read_lines
from jaxlm.text.tokenizers.speech import as_spoken


def four_gram(text: Path, arpa: Path) -> Path:
    """Modified Kneser-Ney with no pruning, on the words that `data.normalize=speech` gives. It is built once."""
    if not arpa.exists():
        spoken = "".join(f"{as_spoken(line)}\n" for line in read_lines(text)).encode()
        command = ["lmplz", "--order=4", "--memory=2G", f"--arpa={arpa}.draft"]
        subprocess.run(command, input=spoken, check=True, capture_output=True)
        Path(f"{arpa}.draft").rename(arpa)
    return arpa
