"""The translator's own keys."""

from jaxlm.config.settings import BatchSettings
from jaxlm.tasks.seq2seq.search import Decoding


class PairSettings(BatchSettings):
    sections = ("data", "model", "train", "decode")
    unigram_bias: bool
    best_by: str
    loss_per: str
    label_smoothing: float
    bleu_tokenizer: str
    beam: int
    length_penalty: float
    replace_unknown: bool
    batch_shapes: int | None

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.beam, self.length_penalty, self.replace_unknown)
