"""`jaxlm translate`."""

import argparse
from pathlib import Path
from typing import Any

import jaxlm
from jaxlm.cli.common import add_command, add_input, add_reading, flag, load_run, option, picked, positive, print_json
from jaxlm.formats.nbest import moses_line


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "translate", _translate, "runs/mine test.de --beam=5")
    add_input(parser, "lines of text, or a table")
    add_reading(parser)
    option(parser, "--beam", "1 is greedy decoding (default: the run's decode.beam)", positive)
    option(parser, "--nbest N", "print up to N translations a line, as Moses does", positive)
    option(parser, "--length-penalty X", "rank by score / length^X (default: the run's)", float)
    option(
        parser,
        "--replace-unknown",
        "write an unknown word as the source word that it attended to (default: as in the run)",
        action=argparse.BooleanOptionalAction,
    )
    option(parser, "--lm RUN", "a language model to fuse into the search")
    option(parser, "--lm-weight X", "times its log-probabilities (default: 0.1)", float)
    option(parser, "--attention FILE", "draw the first six lines' attention: .png, .svg or .pdf")
    option(parser, "--batch-size", "the most lines at a time (default: by the beam)", positive)
    flag(parser, "--json", "print JSON Lines")


def _translate(arguments: argparse.Namespace) -> None:
    """Print each line's translation."""
    options = picked(arguments, "beam nbest length_penalty replace_unknown lm_weight attention batch_size")
    options |= picked(arguments, "format text_column")
    if "lm_weight" in options and arguments.lm is None:
        raise jaxlm.UsageError("--lm-weight needs a language model; add --lm=RUN")
    model = load_run(arguments, "translate")
    lm = None if arguments.lm is None else jaxlm.load(arguments.lm, trust_code=arguments.trust_code)
    for index, ranked in enumerate(model.search(Path(arguments.file), lm=lm, **options)):
        for rank, found in enumerate(ranked, 1):
            if arguments.json:
                place = {"id": index, "rank": rank} if arguments.nbest else {}
                print_json(place | {"text": found.text, "log_prob": found.log_prob, "score": found.score})
            elif arguments.nbest:
                print(moses_line(index, found.text, {"log_prob": found.log_prob}, found.score))
            else:
                print(found.text)
