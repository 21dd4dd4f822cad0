"""What a job did, in a memory that does not grow with the corpus."""

import dataclasses
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

_SIDES = ("kept", "rejected", "damaged")
_SHOWN = 3  # Texts on each side of the cut.


def rough(cost: float) -> float:
    """To three figures, of which there are few enough to count each."""
    return float(f"{cost:.3g}")


def _checksum(text: str) -> int:
    """An order that favours no kind of text."""
    return zlib.crc32(text.encode())


@dataclasses.dataclass
class Tally:
    """Scores are counted roughly. The examples are never stored."""

    records: Counter[str] = dataclasses.field(default_factory=Counter)
    sizes: Counter[str] = dataclasses.field(default_factory=Counter)
    costs: Counter[float] = dataclasses.field(default_factory=Counter)
    examples: dict[tuple[float, str], str] = dataclasses.field(default_factory=dict)
    skipped: int = 0  # Files that an earlier run finished.

    def count(self, text: str, size: int, side: str, cost: float) -> None:
        self.records[side] += 1
        self.sizes[side] += size
        if side == "damaged":
            return
        if math.isnan(cost):
            self.records["empty"] += 1
            return
        cost = rough(cost)
        self.costs[cost] += 1
        self.examples.setdefault((cost, side), text[:70])

    def add(self, other: "Tally") -> None:
        self.records.update(other.records)
        self.sizes.update(other.sizes)
        self.costs.update(other.costs)
        for key, text in other.examples.items():  # The files may finish in any order.
            self.examples[key] = min(text, self.examples.get(key, text), key=_checksum)
        self.skipped += other.skipped

    def to_json(self) -> dict[str, Any]:
        return {"records": self.records, "sizes": self.sizes, "costs": list(self.costs.items())}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Tally":
        costs = Counter(dict(stored["costs"]))
        return cls(Counter(stored["records"]), Counter(stored["sizes"]), costs, skipped=1)

    def deciles(self) -> list[float]:
        """The costs that the best tenth reaches, and so on up to nine tenths."""
        costs = sorted(self.costs)
        totals = np.cumsum([self.costs[cost] for cost in costs])
        tenths = range(1, 10) if costs else ()
        return [costs[np.searchsorted(10 * totals, tenth * totals[-1])] for tenth in tenths]


@dataclasses.dataclass(frozen=True)
class Summary:
    """What `filter_corpus` did. Print it for a table.

    Attributes:
        records: How many were read (`in`), kept, rejected and damaged, and how many had no text.
        bytes: The first four of those, in bytes without compression.
        score: The name of the value that records were judged by.
        deciles: Its value at the best tenth of the records, and so on up to nine tenths.
        skipped: The files that an earlier run had finished. They are counted too.
    """

    records: dict[str, int]
    bytes: dict[str, int]
    score: str
    deciles: list[float]
    skipped: int
    _examples: list[tuple[float, str, str]] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, tally: Tally, score: str, sign: int) -> "Summary":
        def by_side(counts: Counter[str]) -> dict[str, int]:
            sides = {side: counts[side] for side in _SIDES}
            return {"in": sum(sides.values()), **sides}

        records = by_side(tally.records) | {"empty": tally.records["empty"]}
        deciles = [sign * cost for cost in tally.deciles()]
        examples = [
            (sign * cost, side, text) for (cost, side), text in sorted(tally.examples.items())
        ]
        return cls(records, by_side(tally.sizes), score, deciles, tally.skipped, examples)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield "\trecords\tbytes"
        for side, size in self.bytes.items():
            yield f"{side}\t{self.records[side]:,}\t{size:,}"
        texts = {value: repr(text) for value, _, text in self._examples}
        yield f"\nbest\t{self.score}\ttext"
        for tenth, value in enumerate(self.deciles, 1):
            yield f"{tenth}0%\t{value:g}\t{texts.get(value, '')}"
        kept = [row for row in self._examples if row[1] == "kept"]
        # With a floor, some rejected texts come before any that is kept.
        under = self._examples[: self._examples.index(kept[0])] if kept else []
        last = self._examples.index(kept[-1]) if kept else 0
        over = [row for row in self._examples[last:] if row[1] == "rejected"]
        near = under[-_SHOWN:] + kept[:_SHOWN] if under else []
        near += kept[-_SHOWN:] + over[:_SHOWN] if over else []
        if near:
            yield f"\ncut\t{self.score}\ttext"
            for value, side, text in dict.fromkeys(near):
                yield f"{side}\t{value:g}\t{text!r}"
