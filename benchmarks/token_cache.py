"""Building the token cache for 100M tokens of 250,000 words, beside the usual Python dictionary
loop.
"""

import array
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import contender, describe_machine
from benchmarks.made_up import write_corpus
from jaxlm.config import base_config
from jaxlm.config.settings import DataSettings
from jaxlm.text.datasets.splits import load_splits

WORDS = 250_000


def ours(path: Path) -> Callable[[], str]:
    data = DataSettings.of(base_config(), train=str(path), min_count=1)

    def read() -> str:
        """All that training does first: checksum, cache, vocabulary, and holding out a share."""
        processor, corpora = load_splits(data)
        return (
            f"{sum(corpus.size for corpus in corpora.values()):,} tokens, "
            f"{len(processor.vocabulary):,} types"
        )

    return read


def dictionary_loop(path: Path) -> Callable[[], str]:
    def read() -> str:
        """Count, rank, and look each word up; with a Counter and a compact array, to be fair."""
        counts: Counter[str] = Counter()
        with path.open() as file:
            for line in file:
                counts.update([*line.split(), "<eos>"])
        index = {word: i for i, (word, _) in enumerate(counts.most_common())}
        ids = array.array("i")
        with path.open() as file:
            for line in file:
                ids.extend([index[word] for word in [*line.split(), "<eos>"]])
        return f"{len(ids):,} tokens, {len(index):,} types"

    return read


def measure(name: str, prepare: Callable[[Path], Callable[[], str]], path: Path) -> float:
    with contender(prepare, path) as read:
        seconds, found, megabytes = read()
    print(f"{name}: {seconds:.1f} s, {megabytes:,.0f} MB ({found})")
    return seconds


def main() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("pyarrow"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXLM_CACHE"] = folder
        path = Path(folder, "corpus.txt")
        write_corpus(path, 25_000_000, WORDS, line_end="a ")
        measure(f"jaxlm, one line of {path.stat().st_size / 1e6:.0f} MB", ours, path)
        write_corpus(path, 10_000_000, WORDS)
        measure("jaxlm, 10M", ours, path)
        write_corpus(path, 100_000_000, WORDS)
        first = measure("jaxlm, 100M", ours, path)
        measure("jaxlm, second start", ours, path)
        print(f"Speed ratio: {measure('dictionary loop, 100M', dictionary_loop, path) / first:.1f}")


if __name__ == "__main__":
    main()
