"""`jaxlm generate`."""

import argparse
from typing import Any

from jaxlm.cli.common import add_command, flag, load_run, option, picked, positive, print_json


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "generate", _generate, 'runs/mine "the company" --samples=5 --top-p=0.9')
    option(parser, "prompt PROMPT", "the start of the text", nargs="?", default="")
    option(parser, "--samples", "how many (default: %(default)s)", positive, default=1)
    option(parser, "--temperature", "0 takes the likeliest token (default: 1)", float, default=1.0)
    option(parser, "--top-k K", "draw from the K likeliest tokens", positive)
    option(parser, "--top-p P", "draw from the fewest tokens that hold this probability", float)
    option(parser, "--seed", "another seed gives other samples (default: %(default)s)", int, default=0)
    option(parser, "--lines", "lines in a sample (default: %(default)s)", positive, default=1)
    option(parser, "--max-tokens", "new tokens in a sample (default: %(default)s)", positive, default=100)
    flag(parser, "--allow-unknown", "let the unknown token be drawn")
    flag(parser, "--json", "print JSON Lines")


def _generate(arguments: argparse.Namespace) -> None:
    """Sample text that carries on from a prompt."""
    options = picked(arguments, "samples temperature top_k top_p seed lines max_tokens allow_unknown")
    model = load_run(arguments, "generate")
    for text in model.generate(arguments.prompt, **options):
        print_json({"text": text}) if arguments.json else print(text)
