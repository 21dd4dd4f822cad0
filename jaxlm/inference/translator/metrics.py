"""How near a translator's outputs are to their references."""

from collections.abc import Callable, Sequence

from jaxlm.inference.translator.beam import TranslatorBackend
from jaxlm.inference.translator.search import PairSettings, Searcher
from jaxlm.store.progress import Metrics
from jaxlm.text.tokenizers.rules import Characters

ERROR_RATES = ("word_error_rate", "symbol_error_rate")

Lines = Sequence[Sequence[str]]  # Each line's tokens.


def sentence_metrics(
    outputs: Sequence[str], references: Sequence[str], bleu_tokenizer: str
) -> Metrics:
    """Line against line, as sacrebleu would score the two files."""
    from sacrebleu.metrics import BLEU, CHRF

    measures = {"bleu": BLEU(tokenize=bleu_tokenizer, force=True), "chrf": CHRF()}
    metrics: Metrics = {
        name: float(m.corpus_score(outputs, [references]).score) for name, m in measures.items()
    }
    metrics["exact_match"] = sum(map(str.__eq__, outputs, references)) / len(outputs)
    return metrics | {
        f"{name}_signature": str(measure.get_signature()) for name, measure in measures.items()
    }


def error_rates(sources: Lines, outputs: Lines, references: Lines) -> Metrics:
    """In percent.

    Lines with the same source are one word with several references, and its nearest one counts. The
    word error rate is the share of words that match no reference. The symbol error rate is the
    edits over the length of the nearest references. Blank lines are left out.
    """
    from rapidfuzz.distance import Levenshtein

    candidates: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for source, output, reference in zip(sources, outputs, references, strict=True):
        if source or reference:
            candidates.setdefault(tuple(source), []).append(
                (Levenshtein.distance(output, reference), len(reference))
            )
    nearest = [min(some) for some in candidates.values()]
    edits = sum(count for count, _ in nearest)
    symbols = sum(length for _, length in nearest)
    return {
        "word_error_rate": 100 * sum(count > 0 for count, _ in nearest) / max(len(nearest), 1),
        "symbol_error_rate": 100 * edits / max(symbols, 1),
        "words": len(nearest),
    }


def translation_metrics(
    searcher: Searcher,
    backend: TranslatorBackend,
    settings: PairSettings,
    sources: Sequence[list[str]],
    targets: Sequence[list[str]],
    between: Callable[[], None] = lambda: None,
) -> Metrics:
    """Sources that are read letter by letter get error rates too, and a run that is ranked by one
    gets no BLEU.
    """
    found = [best for best, *_ in searcher(backend, sources, settings.decoding, between)]
    source, target = (processor.tokenizer for processor in searcher.processors)
    metrics: Metrics = {}
    if settings.best_by in ERROR_RATES or isinstance(source, Characters):
        metrics |= error_rates(sources, [best.tokens for best in found], targets)
    if settings.best_by not in ERROR_RATES:
        references = list(map(target.decode, targets))  # Joined as the translations' tokens are.
        metrics |= sentence_metrics(
            [best.text for best in found], references, settings.bleu_tokenizer
        )
    return metrics | {"pairs": len(found)}
