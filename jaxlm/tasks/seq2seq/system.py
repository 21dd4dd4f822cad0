"""From a config to a translator's run."""

from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from jaxlm.errors import UsageError
from jaxlm.files import write_json
from jaxlm.inference.translator.metrics import ERROR_RATES
from jaxlm.inference.translator.model import PAIRS_FILE
from jaxlm.inference.translator.search import Searcher
from jaxlm.tasks.common.system import System
from jaxlm.tasks.seq2seq.task import Seq2SeqTask
from jaxlm.text.datasets.pairs import load_pairs
from jaxlm.text.datasets.splits import BUILTIN_NOTE, mostly_unknown, uses_builtin
from jaxlm.text.tokenizers.table import describe_choice, find_tokenizer
from jaxlm.training.task import Plan


class Seq2SeqSystem(System):
    figures: Mapping[str, int] = {
        **dict.fromkeys(("loss", "perplexity", *ERROR_RATES), 1),
        **dict.fromkeys(("bleu", "chrf", "exact_match"), -1),
    }
    inherited = (
        *("data.tokenizer", "data.source_tokenizer", "data.reverse_source"),
        *("model.source_embedding_size", "model.embedding_size", "model.embedding_scale"),
        *("model.encoder_units", "model.decoder_units", "model.bidirectional"),
        *("model.attention", "model.attention_size", "model.tie_weights", "model.projection_size"),
    )

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        data = config.data
        model = config.model
        find_tokenizer(data.source_tokenizer or data.tokenizer, "data.source_tokenizer")
        if bool(data.source) != bool(data.target):
            raise UsageError(
                "set data.source and data.target together, "
                "as the two files' suffixes, such as de and en"
            )
        if model.tie_weights and model.projection_size not in (None, model.embedding_size):
            raise UsageError(
                "model.tie_weights projects to model.embedding_size; "
                "set it to false, or leave model.projection_size unset"
            )
        if model.bidirectional and int(model.encoder_units.split(",")[0]) % 2:
            raise UsageError(
                "a bidirectional layer has half its units each way; make model.encoder_units even"
            )

    def prepare(self, previous_run: Path | None) -> Plan:
        data = self._data_to_train_on()
        processors, pairs, notes = load_pairs(data, previous_run)
        length_ratio = pairs["train"].target.size / pairs["train"].source.size
        task = Seq2SeqTask(self.config, Searcher(processors, data, length_ratio), pairs)
        sizes = (
            f"{len(c.vocabulary):,} {side} tokens ({c.tokenizer.name})"
            for side, c in processors._asdict().items()
        )
        notes = [BUILTIN_NOTE] * uses_builtin(data) + [
            *describe_choice(processors.source.tokenizer, "Source tokenizer"),
            *describe_choice(processors.target.tokenizer, "Target tokenizer"),
            *notes,
            f"Vocabularies: {' and '.join(sizes)}.",
        ]

        def save(folder: Path) -> None:
            processors.save(folder)
            write_json(folder / PAIRS_FILE, {"length_ratio": length_ratio})

        embeddings = {
            "source_embedding": processors.source.vocabulary.tokens,
            "embedding": processors.target.vocabulary.tokens,
        }
        fingerprint = pairs["train"].fingerprint() + pairs["valid"].fingerprint()
        objections = map(mostly_unknown, processors, pairs["train"], pairs["valid"])
        objection = next(filter(None, objections), None)
        return Plan(
            [self.stage(task)], fingerprint, save, notes, embeddings=embeddings, objection=objection
        )
