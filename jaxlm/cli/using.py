"""The commands that use a trained model on text."""

import argparse
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxlm.cli.declaring import (
    JSON,
    MODEL,
    READING,
    RUN_FOLDER,
    at_most_one,
    command,
    flag,
    input_file,
    option,
    positive,
    together,
)
from jaxlm.cli.loading import check_takes
from jaxlm.cli.printing import print_json, print_row
from jaxlm.config.checks import TEXT_FORMATS, parse_options
from jaxlm.errors import UsageError, log
from jaxlm.speech.nbest import moses_line

_MOST_WARNINGS = 5
_MIXING = together(
    option(
        "--with RUN",
        "average with another language model that has the same vocabulary; may be repeated",
        action="append",
        dest="with_",
    ),
    option("--ngram FILE", "interpolate with this ARPA n-gram model, which may be gzipped"),
    option(
        "--ngram-share X",
        "the n-gram model's weight, from 0 to 1 (default: tuned on the validation set)",
        float,
    ),
)


@command(
    "score runs/mine sentences.txt --words",
    MODEL,
    input_file("lines of text, or a table"),
    READING,
    at_most_one(
        flag("--tokens", "add two columns: the tokens, and their surprisal in bits"),
        flag("--words", "print a row for each word: line, position, word, bits, unknown"),
        option("--max-perplexity X", "print only the records with a lower perplexity", float),
    ),
    flag("--context", "use the earlier lines as context for each line"),
    _MIXING,
    option("--targets FILE", "a translator's targets (default: after a tab on each line)", Path),
    option("--batch-size", "the most lines to score at a time", positive),
    JSON,
)
def score(model: Any, file: str, json: bool = False, **options: Any) -> None:
    """Print each line's natural-log probability, tokens, unknown tokens and perplexity."""
    by_word = options.pop("words", False)
    with_tokens = options.pop("tokens", False)
    limit = options.pop("max_perplexity", None)
    check_takes(model.iter_scores, options)
    if limit is not None:
        _print_under(limit, model, Path(file), json, options)
        return
    for number, line in enumerate(model.iter_scores(Path(file), **options), 1):
        for row in _word_rows(number, line) if by_word else [_row(line, with_tokens, json)]:
            print_json(row) if json else print_row(row.values())


def _word_rows(number: int, line: Any) -> Iterator[dict[str, Any]]:
    for position, word in enumerate(line.words(), 1):
        yield {"line": number, "position": position, **word._asdict()}


def _row(line: Any, with_tokens: bool, json: bool) -> dict[str, Any]:
    row = dict(
        log_prob=line.log_prob,
        tokens=len(line.tokens),
        unknown=line.unknown,
        perplexity=line.perplexity,
    )
    if with_tokens:
        row |= {"pieces": line.tokens, "bits": line.bits.tolist()}
    if json:
        row |= {"spelling": line.spelling, "bits_per_byte": line.bits_per_byte, "text": line.text}
    return row


def _print_under(limit: float, model: Any, path: Path, json: bool, options: dict[str, Any]) -> None:
    from jaxlm.filtering.judging import Rule, is_under
    from jaxlm.inference.lm.model import LanguageModel

    Rule(max_perplexity=limit)  # It refuses a limit that nothing is under.
    counts = Counter[bool]()

    def is_kept(score: Any) -> bool:
        passes = is_under(score, limit)
        counts[passes] += 1
        return passes

    if isinstance(model, LanguageModel) and not json:
        _print_whole_records(model, path, is_kept, options)
    else:
        for line in filter(is_kept, model.iter_scores(path, **options)):
            print_json(_row(line, with_tokens=False, json=True)) if json else print(line.line)
    print(f"Kept {counts[True]:,} of {counts.total():,} records.", file=sys.stderr)


def _print_whole_records(
    model: Any, path: Path, is_kept: Callable[[Any], bool], options: dict[str, Any]
) -> None:
    from jaxlm.config.settings import DataSettings
    from jaxlm.inference.inputs import Given, open_input
    from jaxlm.text.records.writing.answers import Added, write_with_columns
    from jaxlm.text.records.writing.texts import Answer

    reading = [options.pop(name, None) for name in ("format", "text_column")]
    given = open_input(path, DataSettings.of(model.config), *reading)

    def answer(records: Iterator[Any]) -> Iterator[Answer | None]:
        scores = model.iter_scores(Given(records, given.name, given.caught_up), **options)
        return (Answer((), ()) if is_kept(score) else None for score in scores)

    write_with_columns(given, None, Added({}, answer, picks_rows=True))


@command(
    "surprisal runs/mine words.csv --by=item --order=position --out=scored.csv",
    MODEL,
    option("table TABLE", "a table with a word or region in each row, or - for standard input"),
    option("--by COLUMNS", "the columns that identify each text", required=True),
    option("--order COLUMN", "the column of word positions (default: detected)"),
    option("--text-column", "the column of words (default: detected)"),
    option("--format", "the table's format (default: detected)", choices=TEXT_FORMATS),
    option("--out", "where to write the table (default: standard output)"),
)
def surprisal(model: Any, table: str, by: str, **options: Any) -> None:
    """Add each word's surprisal, entropy and frequency to a table."""
    model.surprisal(table, by, **options)


@command(
    "eval runs/mine held_out.txt --cache",
    MODEL,
    option(
        "files FILE",
        "text to evaluate on, a translator's sources and references, or word-vector tests; "
        "- is standard input (default: the run's test set)",
        nargs="*",
    ),
    option("--batch-size", "the batch size (default: 1 for a stream model)", positive),
    READING,
    option("--label-column", "the column that holds the labels (default: as in training)"),
    option(
        "--precision P",
        "find the lowest probability threshold at which a classifier has this precision",
        float,
    ),
    option("--against OLD", "compare with this older classifier"),
    option("--pairs FILE", "measure accuracy on these minimal pairs", nargs="+"),
    flag("--cache", "use a neural cache, tuned on the validation set"),
    flag("--dynamic", "use dynamic evaluation, tuned on the validation set"),
    option("--cache-settings TEXT", "instead of tuning: weight=0.1,theta=0.7,window=500"),
    option("--dynamic-settings TEXT", "instead of tuning: rate=1e-4,decay=0.02"),
    _MIXING,
    option("--beam", "a translator's beam width (default: decode.beam)", positive),
    option("--length-penalty X", "a translator's length penalty (default: the run's)", float),
)
def evaluate(model: Any, files: Iterable[str] = (), **options: Any) -> None:
    """Print a run's metrics on its test set, or on the given files, as one JSON object."""
    for name in ("cache", "dynamic"):
        settings = options.pop(f"{name}_settings", None)
        if settings:
            options[name] = parse_options(f"--{name}-settings", settings)
    check_takes(model.eval, options)
    try:
        inspect.signature(model.eval).bind(*files, **options)
    except TypeError as error:  # A user's own task decides which files it takes.
        raise UsageError(
            f"this run's eval takes other files ({error}); give them after the run"
        ) from None
    print_json(model.eval(*files, **options))


@command(
    'generate runs/mine "the company" --samples=5 --top-p=0.9',
    MODEL,
    option("prompt PROMPT", "the start of the text", nargs="?", default=""),
    option("--samples", "the number of samples (default: 1)", positive, default=1),
    option("--temperature", "0 is greedy decoding (default: 1)", float, default=1.0),
    option("--top-k K", "sample from only the K likeliest tokens", positive),
    option("--top-p P", "sample from the likeliest tokens whose total reaches P", float),
    option("--seed", "the random seed (default: %(default)s)", int, default=0),
    option("--lines", "lines in a sample (default: %(default)s)", positive, default=1),
    option(
        "--max-tokens",
        "the most tokens to generate for each sample (default: %(default)s)",
        positive,
        default=100,
    ),
    flag("--allow-unknown", "allow the unknown token to be sampled"),
    JSON,
)
def generate(model: Any, prompt: str, json: bool = False, **options: Any) -> None:
    """Generate text that continues a prompt."""
    for text in model.generate(prompt, **options):
        print_json({"text": text}) if json else print(text)


@command(
    "suggest runs/mine typed.txt --count=3",
    MODEL,
    input_file("a text on each line; one that ends in a space asks for the next word"),
    option("--count", "suggestions per line (default: %(default)s)", positive, default=5),
    JSON,
)
def suggest(model: Any, file: str, count: int, json: bool = False) -> None:
    """Print the likeliest next or completed words for each line, each with its probability."""
    from jaxlm.text.records.decoding import read_lines

    for line in read_lines(file):
        found = model.suggest(line, count)
        if json:
            print_json({"suggestions": [one._asdict() for one in found]})
        else:
            print_row(cell for word, probability in found for cell in (word, f"{probability:.6g}"))


@command(
    "translate runs/mine test.de --beam=5",
    MODEL,
    input_file("lines of text, or a table"),
    READING,
    option("--beam", "the beam width; 1 is greedy (default: decode.beam)", positive),
    option("--nbest N", "print the N best translations, in the Moses format", positive),
    option("--length-penalty X", "rank by score / length^X (default: the run's)", float),
    option(
        "--replace-unknown",
        "replace <unk> with the source word that had the most attention (default: as in the run)",
        action=argparse.BooleanOptionalAction,
    ),
    option("--lm RUN", "add this language model to the search (shallow fusion)"),
    option("--lm-weight X", "the language model's weight (default: 0.1)", float),
    option("--attention FILE", "plot the first six lines' attention to a .png, .svg or .pdf"),
    option("--batch-size", "the most lines to translate at a time", positive),
    JSON,
)
def translate(model: Any, file: str, json: bool = False, **options: Any) -> None:
    """Print each line's translation."""
    if "lm_weight" in options and "lm" not in options:
        raise UsageError("--lm-weight needs a language model; add --lm=RUN")
    doubtful = 0
    for index, ranked in enumerate(model.search(Path(file), **options)):
        letters = ranked[0].unseen_letters
        doubtful += bool(letters)
        if letters and doubtful <= _MOST_WARNINGS:
            shown = ", ".join(map(repr, letters[:10]))
            log.warning(f"Warning: line {index + 1} has letters that the model never saw: {shown}.")
        for rank, found in enumerate(ranked, 1):
            if json:
                place = {"id": index, "rank": rank} if "nbest" in options else {}
                row = place | {"text": found.text, "log_prob": found.log_prob, "score": found.score}
                print_json(row | {"unseen_letters": found.unseen_letters})
            elif "nbest" in options:
                print(moses_line(index, found.text, {"log_prob": found.log_prob}, found.score))
            else:
                print(found.text)
    if doubtful > _MOST_WARNINGS:
        log.warning(f"Warning: in all, {doubtful:,} lines have such letters; --json shows which.")


def _queries(words: list[str]) -> Iterable[list[str]]:
    from jaxlm.text.records.decoding import read_lines

    queries: list[list[str]] = []
    for word in map(str.strip, words):
        if queries and len(word) > 1 and word[0] in "+-":
            queries[-1].append(word)
        else:
            queries.append([word])
    return queries or ([line.strip()] for line in read_lines("-") if line.strip())


@command(
    "similar runs/mine king -man +woman",
    RUN_FOLDER,
    option(
        "words WORD",
        "words to look up; +WORD and -WORD add to and subtract from the word before "
        "(default: a query on each line of standard input)",
        nargs="*",
    ),
    option("--top", "neighbours for each query (default: %(default)s)", positive, default=10),
    JSON,
)
def similar(vectors: Any, words: list[str], top: int, json: bool = False) -> None:
    """Print the nearest words to a word or an analogy: word, cosine, query."""
    faults = []
    for query in _queries(words):
        try:
            neighbours = vectors.similar(*query, top=top)
        except UsageError as fault:  # The other queries are still answered.
            faults.append(str(fault))
            continue
        for neighbour in neighbours:
            row = neighbour._asdict() | {"query": " ".join(query)}
            print_json(row) if json else print_row(row.values())
    if faults:
        raise UsageError(
            faults[0] + (f" (and {len(faults) - 1:,} more queries failed)" if faults[1:] else "")
        )
