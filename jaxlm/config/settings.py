"""Small typed views of a config, which are what the parts below a system take.

`keys.py` says what each field means.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from ml_collections import ConfigDict

T = TypeVar("T")


def filled(kind: type[T], values: Mapping[str, Any]) -> T:
    """A dataclass or Flax module, made from those values that it has a field for."""
    names = {field.name for field in dataclasses.fields(kind)} - {"name", "parent"}  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in names & set(values)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Every subclass is a frozen dataclass."""

    # Where to look for each field. The last wins.
    sections: ClassVar[tuple[str, ...]] = ("data", "model", "train")

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def of(cls, config: ConfigDict, **given: Any) -> Self:
        values = {key: value for section in cls.sections for key, value in config[section].items()}
        return filled(cls, values | {"seed": config.seed, "task": config.task} | given)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def unless_given(self, **options: Any) -> Self:
        """These settings, except for the options that are not None."""
        return self.replace(**{name: value for name, value in options.items() if value is not None})


class DataSettings(Settings):
    """Where the text is, and how to read it."""

    sections = ("data",)
    seed: int
    dir: str | None
    train: Any
    valid: Any
    test: Any
    holdout: float
    holdout_by: str
    holdout_seed: int | None
    format: str
    encoding: str
    text_column: str | None
    label_column: str | None
    source: str | None
    target: str | None
    header: bool | None
    drop_titles: bool
    tokenizer: Any
    pieces: int
    max_vocab: int | None
    min_count: int | None
    vocabulary: str | None
    normalize: str | None = None  # A language model's.
    unlabelled: Any = None  # This and the next four are the classifier's.
    weight_column: str | None = None
    multiple_labels: bool | None = None
    label_delimiter: str | None = None
    mark_fields: bool = False
    source_tokenizer: Any = None  # This and the next two are the translator's.
    max_length: int = 0
    reverse_source: bool = False
    task: Any = None
    round_sizes: bool = False  # Add spare rows to a new vocabulary.
    wants_words: bool = False  # Another setting makes sense only for a vocabulary of words.

    @property
    def split_seed(self) -> int:
        return self.seed if self.holdout_seed is None else self.holdout_seed

    @property
    def has_classes(self) -> bool:
        """Whether a folder's folders stand for classes."""
        return self.task == "classifier"


class BatchSettings(Settings):
    """What every task needs to make its batches."""

    seed: int
    batch_size: int
    valid_batch_size: int
    max_length: int = 0
    backwards: bool = False
