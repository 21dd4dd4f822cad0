"""`jaxlm import`."""

import argparse
from typing import Any

import jaxlm
from jaxlm.cli.common import add_command


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "import", _import, "lstm_fwd.pth runs/wt103 --vocabulary=itos_wt103.pkl")
    parser.add_argument(
        "file", metavar="FILE", help="word2vec or GloVe vectors, or a language model from fastai or awd-lstm-lm"
    )
    parser.add_argument("run", metavar="RUN", help="the run folder to make")
    parser.add_argument("--vocabulary", metavar="FILE", help="a language model's words (default: the list beside it)")
    parser.add_argument("--backwards", action="store_true", help="the language model was trained on reversed text")
    parser.add_argument(
        "--format",
        choices=("word2vec", "word2vec-binary", "fastai", "awd-lstm-lm"),
        help="not needed: the content tells",
    )


def _import(arguments: argparse.Namespace) -> None:
    """Make a run folder from another tool's file, and print its name."""
    jaxlm.import_run(arguments.file, arguments.run, vocabulary=arguments.vocabulary, backwards=arguments.backwards)
    print(arguments.run)
