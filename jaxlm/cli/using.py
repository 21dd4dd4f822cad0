"""The commands that use a trained model on text."""

import argparse
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jaxlm
from jaxlm.cli import classify
from jaxlm.cli.common import (
    add_command,
    add_input,
    add_mixing,
    add_reading,
    flag,
    given_options,
    load_run,
    option,
    picked,
    positive,
    print_json,
    print_row,
)
from jaxlm.config.checks import TEXT_FORMATS, parse_options
from jaxlm.errors import UsageError, log
from jaxlm.speech.nbest import moses_line

_MOST_WARNINGS = 5


def add_commands(commands: Any) -> None:
    _add_eval(commands)
    _add_score(commands)
    _add_surprisal(commands)
    _add_generate(commands)
    _add_suggest(commands)
    classify.add_commands(commands)
    _add_translate(commands)
    _add_similar(commands)


def _add_score(commands: Any) -> None:
    parser = add_command(commands, "score", _score, "runs/mine sentences.txt --words")
    add_input(parser, "lines of text, or a table")
    add_reading(parser)
    form = parser.add_mutually_exclusive_group()
    flag(form, "--tokens", "add two columns: the tokens, and their surprisal in bits")
    flag(form, "--words", "print a row for each word: line, position, word, bits, unknown")
    option(form, "--max-perplexity X", "print only the records with a lower perplexity", float)
    flag(parser, "--context", "use the earlier lines as context for each line")
    add_mixing(parser)
    option(
        parser, "--targets FILE", "a translator's targets (default: after a tab on each line)", Path
    )
    option(parser, "--batch-size", "the most lines to score at a time", positive)
    flag(parser, "--json", "print JSON Lines")


def _score(arguments: argparse.Namespace) -> None:
    """Print each line's natural-log probability, tokens, unknown tokens and perplexity."""
    from jaxlm.inference.lm.model import LanguageModel

    limit = arguments.max_perplexity
    if limit is not None:
        from jaxlm.filtering.judging import Rule, is_under

        Rule(max_perplexity=limit)  # It refuses a limit that nothing is under.
    model = load_run(arguments, "score")
    options = picked(arguments, "context targets batch_size format text_column ngram ngram_share")
    options = given_options(model.iter_scores, **options, with_=_other_models(arguments))
    counts = Counter[bool]()

    def is_kept(score: Any) -> bool:
        passes = limit is None or is_under(score, limit)
        counts[passes] += 1
        return passes

    if limit is not None and isinstance(model, LanguageModel) and not arguments.json:
        _print_whole_records(model, Path(arguments.file), is_kept, options)
    else:
        scores = enumerate(model.iter_scores(Path(arguments.file), **options), 1)
        for number, line in ((number, line) for number, line in scores if is_kept(line)):
            if limit is not None and not arguments.json:
                print(line.line)
                continue
            for row in _rows(number, line, arguments):
                print_json(row) if arguments.json else print_row(row.values())
    if limit is not None:
        print(f"Kept {counts[True]:,} of {counts.total():,} records.", file=sys.stderr)


def _other_models(arguments: argparse.Namespace) -> list[Any] | None:
    if not arguments.with_:
        return None
    return [jaxlm.load(run, trust_code=arguments.trust_code) for run in arguments.with_]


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


def _rows(number: int, line: Any, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if arguments.words:
        yield from (
            {"line": number, "position": i, **word._asdict()}
            for i, word in enumerate(line.words(), 1)
        )
        return
    row = dict(
        log_prob=line.log_prob,
        tokens=len(line.tokens),
        unknown=line.unknown,
        perplexity=line.perplexity,
    )
    if arguments.tokens:
        row |= {"pieces": line.tokens, "bits": line.bits.tolist()}
    if arguments.json:
        row |= {"spelling": line.spelling, "bits_per_byte": line.bits_per_byte, "text": line.text}
    yield row


def _add_surprisal(commands: Any) -> None:
    example = "runs/mine words.csv --by=item --order=position --out=scored.csv"
    parser = add_command(commands, "surprisal", _surprisal, example)
    option(
        parser, "table TABLE", "a table with a word or region in each row, or - for standard input"
    )
    option(parser, "--by COLUMNS", "the columns that identify each text", required=True)
    option(parser, "--order COLUMN", "the column of word positions (default: detected)")
    option(parser, "--text-column", "the column of words (default: detected)")
    option(parser, "--format", "the table's format (default: detected)", choices=TEXT_FORMATS)
    option(parser, "--out", "where to write the table (default: standard output)")


def _surprisal(arguments: argparse.Namespace) -> None:
    """Add each word's surprisal, entropy and frequency to a table."""
    options = picked(arguments, "order text_column format out")
    load_run(arguments, "surprisal").surprisal(arguments.table, arguments.by, **options)


def _add_eval(commands: Any) -> None:
    parser = add_command(commands, "eval", _evaluate, "runs/mine held_out.txt --cache")
    option(
        parser,
        "files FILE",
        "text to evaluate on, a translator's sources and references, or word-vector tests; "
        "- is standard input (default: the run's test set)",
        nargs="*",
    )
    option(parser, "--batch-size", "the batch size (default: 1 for a stream model)", positive)
    add_reading(parser)
    option(parser, "--label-column", "the column that holds the labels (default: as in training)")
    meaning = "find the lowest probability threshold at which a classifier has this precision"
    option(parser, "--precision P", meaning, float)
    option(parser, "--against OLD", "compare with this older classifier")
    option(parser, "--pairs FILE", "measure accuracy on these minimal pairs", nargs="+")
    flag(parser, "--cache", "use a neural cache, tuned on the validation set")
    flag(parser, "--dynamic", "use dynamic evaluation, tuned on the validation set")
    option(parser, "--cache-settings TEXT", "instead of tuning: weight=0.1,theta=0.7,window=500")
    option(parser, "--dynamic-settings TEXT", "instead of tuning: rate=1e-4,decay=0.02")
    add_mixing(parser)
    option(parser, "--beam", "a translator's beam width (default: decode.beam)", positive)
    option(
        parser, "--length-penalty X", "a translator's length penalty (default: the run's)", float
    )


def _evaluate(arguments: argparse.Namespace) -> None:
    """Print a run's metrics on its test set, or on the given files, as one JSON object."""
    options = picked(
        arguments, "batch_size format text_column label_column cache dynamic beam length_penalty"
    )
    options |= picked(arguments, "ngram ngram_share pairs precision against")
    for name in ("cache", "dynamic"):
        settings = getattr(arguments, f"{name}_settings")
        if settings:
            options[name] = parse_options(f"--{name}-settings", settings)
    evaluate = load_run(arguments, "eval").eval
    options = given_options(evaluate, **options, with_=_other_models(arguments))
    if "against" in options:
        options["against"] = jaxlm.load(arguments.against, trust_code=arguments.trust_code)
    try:
        inspect.signature(evaluate).bind(*arguments.files, **options)
    except TypeError as error:  # A user's own task decides which files it takes.
        raise UsageError(
            f"this run's eval takes other files ({error}); give them after the run"
        ) from None
    print_json(evaluate(*arguments.files, **options))


def _add_generate(commands: Any) -> None:
    parser = add_command(
        commands, "generate", _generate, 'runs/mine "the company" --samples=5 --top-p=0.9'
    )
    option(parser, "prompt PROMPT", "the start of the text", nargs="?", default="")
    option(parser, "--samples", "the number of samples (default: 1)", positive, default=1)
    option(parser, "--temperature", "0 is greedy decoding (default: 1)", float, default=1.0)
    option(parser, "--top-k K", "sample from only the K likeliest tokens", positive)
    option(parser, "--top-p P", "sample from the likeliest tokens whose total reaches P", float)
    option(parser, "--seed", "the random seed (default: %(default)s)", int, default=0)
    option(parser, "--lines", "lines in a sample (default: %(default)s)", positive, default=1)
    option(
        parser,
        "--max-tokens",
        "the most tokens to generate for each sample (default: %(default)s)",
        positive,
        default=100,
    )
    flag(parser, "--allow-unknown", "allow the unknown token to be sampled")
    flag(parser, "--json", "print JSON Lines")


def _generate(arguments: argparse.Namespace) -> None:
    """Generate text that continues a prompt."""
    options = picked(
        arguments, "samples temperature top_k top_p seed lines max_tokens allow_unknown"
    )
    model = load_run(arguments, "generate")
    for text in model.generate(arguments.prompt, **options):
        print_json({"text": text}) if arguments.json else print(text)


def _add_suggest(commands: Any) -> None:
    parser = add_command(commands, "suggest", _suggest, "runs/mine typed.txt --count=3")
    add_input(parser, "a text on each line; one that ends in a space asks for the next word")
    option(parser, "--count", "suggestions per line (default: %(default)s)", positive, default=5)
    flag(parser, "--json", "print JSON Lines")


def _suggest(arguments: argparse.Namespace) -> None:
    """Print the likeliest next or completed words for each line, each with its probability."""
    from jaxlm.text.records.decoding import read_lines

    model = load_run(arguments, "suggest")
    for line in read_lines(arguments.file):
        found = model.suggest(line, arguments.count)
        if arguments.json:
            print_json({"suggestions": [one._asdict() for one in found]})
        else:
            print_row(cell for word, probability in found for cell in (word, f"{probability:.6g}"))


def _add_translate(commands: Any) -> None:
    parser = add_command(commands, "translate", _translate, "runs/mine test.de --beam=5")
    add_input(parser, "lines of text, or a table")
    add_reading(parser)
    option(parser, "--beam", "the beam width; 1 is greedy (default: decode.beam)", positive)
    option(parser, "--nbest N", "print the N best translations, in the Moses format", positive)
    option(parser, "--length-penalty X", "rank by score / length^X (default: the run's)", float)
    option(
        parser,
        "--replace-unknown",
        "replace <unk> with the source word that had the most attention (default: as in the run)",
        action=argparse.BooleanOptionalAction,
    )
    option(parser, "--lm RUN", "add this language model to the search (shallow fusion)")
    option(parser, "--lm-weight X", "the language model's weight (default: 0.1)", float)
    option(
        parser, "--attention FILE", "plot the first six lines' attention to a .png, .svg or .pdf"
    )
    option(parser, "--batch-size", "the most lines to translate at a time", positive)
    flag(parser, "--json", "print JSON Lines")


def _translate(arguments: argparse.Namespace) -> None:
    """Print each line's translation."""
    options = picked(
        arguments, "beam nbest length_penalty replace_unknown lm_weight attention batch_size"
    )
    options |= picked(arguments, "format text_column")
    if "lm_weight" in options and arguments.lm is None:
        raise jaxlm.UsageError("--lm-weight needs a language model; add --lm=RUN")
    model = load_run(arguments, "translate")
    lm = None if arguments.lm is None else jaxlm.load(arguments.lm, trust_code=arguments.trust_code)
    doubtful = 0
    for index, ranked in enumerate(model.search(Path(arguments.file), lm=lm, **options)):
        letters = ranked[0].unseen_letters
        doubtful += bool(letters)
        if letters and doubtful <= _MOST_WARNINGS:
            shown = ", ".join(map(repr, letters[:10]))
            log.warning(f"Warning: line {index + 1} has letters that the model never saw: {shown}.")
        for rank, found in enumerate(ranked, 1):
            if arguments.json:
                place = {"id": index, "rank": rank} if arguments.nbest else {}
                row = place | {"text": found.text, "log_prob": found.log_prob, "score": found.score}
                print_json(row | {"unseen_letters": found.unseen_letters})
            elif arguments.nbest:
                print(moses_line(index, found.text, {"log_prob": found.log_prob}, found.score))
            else:
                print(found.text)
    if doubtful > _MOST_WARNINGS:
        log.warning(f"Warning: in all, {doubtful:,} lines have such letters; --json shows which.")


def _add_similar(commands: Any) -> None:
    parser = add_command(commands, "similar", _similar, "runs/mine king -man +woman")
    option(
        parser,
        "words WORD",
        "words to look up; +WORD and -WORD add to and subtract from the word before "
        "(default: a query on each line of standard input)",
        nargs="*",
    )
    option(
        parser, "--top", "neighbours for each query (default: %(default)s)", positive, default=10
    )
    flag(parser, "--json", "print JSON Lines")
    parser.set_defaults(signed_words=True)


def _queries(words: list[str]) -> Iterable[list[str]]:
    from jaxlm.text.records.decoding import read_lines

    queries: list[list[str]] = []
    for word in map(str.strip, words):
        if queries and len(word) > 1 and word[0] in "+-":
            queries[-1].append(word)
        else:
            queries.append([word])
    return queries or ([line.strip()] for line in read_lines("-") if line.strip())


def _similar(arguments: argparse.Namespace) -> None:
    """Print the nearest words to a word or an analogy: word, cosine, query."""
    vectors = load_run(arguments, "similar")
    faults = []
    for query in _queries(arguments.words):
        try:
            neighbours = vectors.similar(*query, top=arguments.top)
        except UsageError as fault:  # The other queries are still answered.
            faults.append(str(fault))
            continue
        for neighbour in neighbours:
            row = neighbour._asdict() | {"query": " ".join(query)}
            print_json(row) if arguments.json else print_row(row.values())
    if faults:
        raise UsageError(
            faults[0] + (f" (and {len(faults) - 1:,} more queries failed)" if faults[1:] else "")
        )
