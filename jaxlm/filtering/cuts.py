"""Finding where a share of the ranked corpus ends, from counts of its scores.

Scores have six figures. The workers count them all to three, then those near the cut exactly, and
then those at the cut in each shard. So nobody holds a number for each record.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

# Each shard's name and counts: of all its rough costs, or of the exact ones that have a rough cost.
CountCosts = Callable[[float | None], Iterable[tuple[str, Counter[float]]]]


@dataclasses.dataclass
class Cut:
    """A place in the ranking, as one shard sees it."""

    cost: float = -math.inf
    ties: int = 0  # How many more of the shard's records with just that cost are ahead of it.

    def are_ahead(self, costs: np.ndarray) -> np.ndarray:
        """For the shard's next records. Of equal ones, the first are ahead."""
        tied = np.flatnonzero(costs == self.cost)[: self.ties]
        self.ties -= len(tied)
        ahead = costs < self.cost
        ahead[tied] = True
        return ahead


def find_cuts(share: float, names: Iterable[str], count_costs: CountCosts) -> dict[str, Cut]:
    """Each shard's cut. `names` has the shards in the corpus's order."""
    counts = _total(count_costs(None)) if share else Counter()
    rank = round(share * counts.total())
    if not rank:
        return {name: Cut() for name in names}
    near, rank = _locate(rank, counts)
    cost, ties = _locate(rank, _total(count_costs(near)))
    tied = {name: own[cost] for name, own in count_costs(near)}
    cuts = {}
    for name in names:
        cuts[name] = Cut(cost, min(ties, tied[name]))
        ties -= cuts[name].ties
    return cuts


def _total(shards: Iterable[tuple[str, Counter[float]]]) -> Counter[float]:
    total = Counter[float]()
    for _, counts in shards:
        total.update(counts)
    return total


def _locate(rank: int, counts: Counter[float]) -> tuple[float, int]:
    """The cost of the record with this rank, from 1, and its rank among those with that cost."""
    for cost in sorted(counts):
        if rank <= counts[cost]:
            break
        rank -= counts[cost]
    return cost, rank
