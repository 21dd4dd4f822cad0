"""The text that a run was trained and validated with, for the commands that need it again."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import IMPORTED
from jaxlm.errors import UsageError, log
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.splits import find_sources, load_splits

NO_TEST_SPLIT = "This run has no test split, so these figures are for its validation split."


class OwnText:
    """The splits that a run was trained with, read again from where they were."""

    def __init__(self, config: ConfigDict, folder: Path) -> None:
        self._config = config
        self._folder = folder
        self._fingerprint = RunFolder(folder).fingerprint
        self.is_imported = self._fingerprint == IMPORTED

    @property
    def data(self) -> DataSettings:
        data = DataSettings.of(self._config)
        if data.train == IMPORTED:
            raise UsageError(
                "an imported model has no text of its own; "
                "name a file to evaluate, and give any settings that would have been tuned"
            )
        return data

    def check_validation(self, fingerprint: str) -> None:
        """From changed data, lines that were trained on could be taken for held-out ones."""
        if not self._fingerprint.endswith(fingerprint):
            raise UsageError(
                f"the data has changed since {self._folder} was trained, so its validation text "
                "is not known; put the data back as it was, or name a file to evaluate, and give "
                "any settings that would have been tuned"
            )

    def was_trained_on(self, corpus: Corpus) -> bool:
        return self._fingerprint.startswith(corpus.fingerprint())

    def split(self, processor: TextProcessor, name: str) -> Corpus:
        data = self.data
        try:
            corpus = load_splits(data, processor, (name,))[1][name]
        except UsageError as error:
            raise UsageError(f"this needs the run's own {name} text, but {error}") from None
        if name == "valid":
            self.check_validation(corpus.fingerprint())
        return corpus

    def test_split(self, processor: TextProcessor, **options: Any) -> Corpus:
        """Or else the validation split. `options` say how to read it."""
        sources = find_sources(self.data.unless_given(**options), ("test",))
        if "test" in sources:
            return processor.corpus(sources["test"])
        valid = self.split(processor, "valid")
        log.warning(NO_TEST_SPLIT)
        return valid
