"""`jaxlm generate`."""

import argparse
from typing import Any

from jaxlm.cli.common import add_command, add_run, load_run, positive, print_json


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "generate", _generate, 'runs/mine "the company" --samples=5 --top-p=0.9')
    add_run(parser)
    parser.add_argument("prompt", nargs="?", default="", metavar="PROMPT", help="the start of the text")
    parser.add_argument("--samples", type=positive, default=1, help="how many (default: %(default)s)")
    parser.add_argument("--temperature", type=float, default=1.0, help="0 takes the likeliest token (default: 1)")
    parser.add_argument("--top-k", type=positive, metavar="K", help="draw from the K likeliest tokens")
    parser.add_argument(
        "--top-p", type=float, metavar="P", help="draw from the fewest tokens that hold this probability"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other samples (default: %(default)s)")
    parser.add_argument("--lines", type=positive, default=1, help="lines in a sample (default: %(default)s)")
    parser.add_argument(
        "--max-tokens", type=positive, default=100, help="new tokens in a sample (default: %(default)s)"
    )
    parser.add_argument("--allow-unknown", action="store_true", help="let the unknown token be drawn")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")


def _generate(arguments: argparse.Namespace) -> None:
    """Sample text that carries on from a prompt."""
    names = ("samples", "temperature", "top_k", "top_p", "seed", "lines", "max_tokens", "allow_unknown")
    model = load_run(arguments, "generate")
    for text in model.generate(arguments.prompt, **{name: getattr(arguments, name) for name in names}):
        print_json({"text": text}) if arguments.json else print(text)
