"""The rows that a classifier was trained and validated on: from its record, or from its data."""

import contextlib

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, log
from jaxlm.inference.classifier.history import HeadShift, History, Start
from jaxlm.inference.classifier.ngrams import Ngrams, Recipe
from jaxlm.inference.origin import Origin
from jaxlm.inference.own_text import NO_TEST_SPLIT
from jaxlm.store import migrate
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.documents import (
    Documents,
    answers_in,
    keys_of,
    labelled_documents,
    lacks_validation,
    load_documents,
    validates_on_training_file,
)
from jaxlm.text.datasets.earlier import NO_KEYS, Earlier
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.datasets.splits import find_sources
from jaxlm.text.records.columns import NoLabels
from jaxlm.text.records.sources import Source


class OwnRows:
    def __init__(self, origin: Origin, processor: TextProcessor, labels: Labels) -> None:
        self._origin = origin
        self._processor = processor
        self._labels = labels
        self._history = History.load(origin.folder)
        self._recipe = Recipe(**migrate.ngram_recipe(origin.folder))
        self.head_shift = HeadShift.load(origin.folder)
        self.start = Start.load(origin.folder)  # Of a run that is an update.

    def earlier(self) -> Earlier:
        """What it has learnt, as far as that can be known."""
        history = self._history
        if history:
            return Earlier(self._labels, history.trained, history.validated, history.answers)
        try:
            own = self.documents()
        except UsageError:
            return Earlier(self._labels, NO_KEYS, NO_KEYS)
        rows = own["train"].rows
        held = own["valid"].rows if validates_on_training_file(own) else []
        return Earlier(self._labels, keys_of(rows), keys_of(held), answers_in(rows + held))

    def learnt(self, option: str) -> np.ndarray:
        """The keys of the texts that it has learnt. If they are unknown, `option` is refused."""
        # Any record of them in an export would let a stranger confirm a guessed text.
        if self._origin.is_export:
            raise UsageError(
                f"{option} must leave out the texts that the model has learnt, "
                "and an export keeps no record of them; use its run folder"
            )
        learnt = self.earlier().learnt
        if not learnt.size:
            raise UsageError(
                f"{option} must leave out the texts that the model has learnt, and "
                f"{self._origin.folder} has no record of them; "
                "put its data back as it was, or train it again"
            )
        return learnt

    def to_evaluate(self, data: DataSettings) -> tuple[Documents, Source | None]:
        """The test split and its source; or else the validation split, and None."""
        if self._origin.is_export:
            raise UsageError("an export has no texts of its own; name a file of labelled ones")
        test = find_sources(data, ("test",), builtin_labelled).get("test")
        if test:
            with contextlib.suppress(NoLabels):
                return labelled_documents(test, self._processor, self._labels), test
        own = self.documents()
        too_few = lacks_validation(own) and "the rows were too few to hold any out"
        if reason := self.start.why_unvalidated(own) if self.start else too_few:
            raise UsageError(f"there are no validation texts, since {reason}; name a labelled file")
        log.warning(NO_TEST_SPLIT)
        return own["valid"], None

    def documents(self) -> dict[str, Documents]:
        """Each split, read again from where it was."""
        earlier = self.start.earlier if self.start else None
        data = self._origin.own_text.data
        own = load_documents(data, self._processor, True, self._labels, earlier, False).documents
        needed = ("train", "valid") if validates_on_training_file(own) else ("valid",)
        self._origin.own_text.check_validation(
            "".join(own[split].fingerprint() for split in needed)
        )
        return own

    def valid_scores(self) -> np.ndarray:
        """The n-grams' scores of the validation texts, from before they learnt them."""
        if self._history:
            return self._history.valid_scores
        own = self.documents()
        train, valid = (list(spelt_lines(own[split].corpus)) for split in ("train", "valid"))
        truth = own["train"].truth(self._labels)
        return Ngrams.fit(train, truth, own["train"].weights, recipe=self._recipe).scores(valid)
