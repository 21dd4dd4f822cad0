"""`jaxlm translate`."""

import argparse
from pathlib import Path
from typing import Any

import jaxlm
from jaxlm.cli.common import add_command, add_run, load_run, positive, print_json
from jaxlm.formats.nbest import moses_line

_OPTIONS = ("beam", "nbest", "length_penalty", "replace_unknown", "lm_weight", "attention", "batch_size")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "translate", _translate, "runs/mine test.de --beam=5")
    add_run(parser)
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="lines of text (default: standard input)")
    parser.add_argument("--beam", type=positive, help="1 is greedy decoding (default: the run's decode.beam)")
    parser.add_argument("--nbest", type=positive, metavar="N", help="print up to N translations a line, as Moses does")
    parser.add_argument(
        "--length-penalty", type=float, metavar="X", help="rank by score / length^X (default: the run's)"
    )
    parser.add_argument(
        "--replace-unknown",
        action=argparse.BooleanOptionalAction,
        help="write an unknown word as the source word that it attended to (default: as in the run)",
    )
    parser.add_argument("--lm", metavar="RUN", help="a language model to fuse into the search")
    parser.add_argument("--lm-weight", type=float, metavar="X", help="times its log-probabilities (default: 0.1)")
    parser.add_argument("--attention", metavar="FILE", help="draw the first six lines' attention: .png, .svg or .pdf")
    parser.add_argument("--batch-size", type=positive, help="the most lines at a time (default: by the beam)")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")


def _translate(arguments: argparse.Namespace) -> None:
    """Print each line's translation."""
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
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
