"""`eval`: how well a language model predicts a whole text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxlm.inference.inputs import in_groups
from jaxlm.inference.lm.scoring import GROUP_TOKENS
from jaxlm.speech.ngram_mixing import Mixture
from jaxlm.store.progress import Metrics
from jaxlm.text.averaging import in_step, mean_of
from jaxlm.text.batching.windows import even_windows
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.predictor import Predictor, read_independently, read_side_by_side
from jaxlm.text.scores import perplexity

Reading = Iterable[np.ndarray]  # The log-probability of every token of a text, a part at a time.


def read_text(network: Predictor, corpus: Corpus, batch_size: int | None) -> Iterator[np.ndarray]:
    """A sentence model reads each line alone. A stream model cuts the text into `batch_size`
    columns, or one, and reads each from the initial state.
    """
    if not network.stream:
        lines = map(network.framed, corpus.each_line())
        for group in in_groups(lines, None, GROUP_TOKENS, len):
            yield np.concatenate(read_independently(network, group, batch_size))
        return
    count = min(batch_size or 1, corpus.size)
    windows = even_windows(corpus, count, max(GROUP_TOKENS // count, 1), network.backwards)
    state = network.initial_state(count)
    for index in range(len(windows.shapes)):
        window = windows.read(index, range(count))
        framed = np.column_stack([window["inputs"][:, 0], window["targets"]])
        columns = [framed[row, : size + 1] for row, size in enumerate(window["lengths"]) if size]
        log_probs, state = read_side_by_side(network, columns, state)
        yield log_probs


def measure(
    processor: TextProcessor, corpus: Corpus, readings: Sequence[Reading], mixture: Mixture | None
) -> Metrics:
    """The figures of the readings' mean probabilities, mixed with any n-gram model's."""
    parts: Reading = map(mean_of, in_step(readings))
    if mixture:
        parts = mixture.text(corpus, parts)
    loss = -sum(float(part.sum()) for part in parts)
    figures = text_figures({"loss": loss, **processor.text_sums(corpus)}, corpus.size)
    return figures | ({"ngram_share": mixture.share} if mixture else {})


def text_figures(sums: Mapping[str, float], tokens: float) -> Metrics:
    """From the total loss, and any of the sums that `TextProcessor.text_sums` gives."""
    loss = sums["loss"] / tokens
    figures = {"loss": loss, "perplexity": perplexity(loss), "tokens": round(tokens)}
    if "bytes" in sums:
        bits = (sums["loss"] + sums["spelling"]) / math.log(2)
        figures["unknown_share"] = sums["unknown"] / tokens
        figures["bits_per_byte"] = bits / sums["bytes"]
    return figures
