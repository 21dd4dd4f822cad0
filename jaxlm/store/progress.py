"""Where a run stands, and its arrays: all that a checkpoint holds."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Tree = Any
Metrics = dict[str, Any]


class State(NamedTuple):
    """The arrays that training changes."""

    params: Tree
    optimizer: Tree
    average: Tree | None  # Equal to the parameters until averaging starts; None if it never will.

    @property
    def weights(self) -> Tree:
        """The weights to evaluate."""
        return self.params if self.average is None else self.average


@dataclass
class Cursor:
    """Where one stage stands."""

    epoch: int = 0
    position: int = 0  # Batches taken in this epoch.
    steps: int = 0
    planned: int = 0  # The steps over which the schedule is laid.
    minutes: float | None = None  # The `train.minutes` that `planned` was fitted to, if any.
    validated: int = 0  # The value of `steps` at the last validation.
    average_from: int | None = None  # The value of `steps` when averaging began.
    scores: list[float] = field(default_factory=list)  # One for each whole epoch; lower is better.
    checkpoint: str = ""  # The stage's latest.

    def stalled(self, patience: int) -> bool:
        """NT-ASGD's trigger: the last score is worse than the best of more than `patience` epochs
        before.
        """
        earlier = self.scores[: -1 - patience]
        return bool(earlier) and self.scores[-1] > min(earlier)

    def epochs_since_best(self) -> int:
        return len(self.scores) - 1 - self.scores.index(min(self.scores)) if self.scores else 0


@dataclass(frozen=True)
class Validation:
    """One validation, and the checkpoint that has its weights."""

    group: str  # Validations of one task compete; this names the first stage with that task.
    checkpoint: str
    score: float
    metrics: Metrics


@dataclass
class Progress:
    step: int = 0
    stages: dict[str, Cursor] = field(default_factory=dict)
    validations: list[Validation] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)  # These two run from the last log point.
    counts: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    metrics_bytes: int = 0  # How much of metrics.jsonl had been written.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        stages = {name: Cursor(**cursor) for name, cursor in stored["stages"].items()}
        validations = [Validation(**validation) for validation in stored["validations"]]
        return replace(cls(**stored), stages=stages, validations=validations)

    def result(self, params: int, figures: Metrics) -> dict[str, Any]:
        """The content of result.json. `figures` has any "valid" and "test", and may have more."""
        size = {"params": params, "steps": self.step, "train_seconds": round(self.seconds, 3)}
        others = {name: value for name, value in figures.items() if name not in size}
        return size | {"valid": None, "test": None} | others

    def ranking(self, group: str | None = None) -> list[Validation]:
        """A group's validations, best first; by default the latest group's.

        The loss settles a tie.
        """
        group = group or (self.validations[-1].group if self.validations else "")
        entered = [validation for validation in self.validations if validation.group == group]
        return sorted(entered, key=lambda v: (v.score, v.metrics.get("loss", 0)))

    def checkpoints_in_use(self) -> set[str]:
        best = {self.ranking(group)[0].checkpoint for group in {v.group for v in self.validations}}
        return best | {cursor.checkpoint for cursor in self.stages.values()}
