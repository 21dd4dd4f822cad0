"""`jaxlm import`."""

import argparse
from typing import Any

import jaxlm
from jaxlm.cli.common import add_command


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "import", _import, "glove.6B.100d.txt runs/glove")
    parser.add_argument("file", metavar="FILE", help="word2vec (text or binary) or GloVe vectors, compressed or not")
    parser.add_argument("run", metavar="RUN", help="the run folder to make")
    parser.add_argument("--format", choices=("word2vec", "word2vec-binary"), help="not needed: the content tells")


def _import(arguments: argparse.Namespace) -> None:
    """Make a run folder from another tool's file, and print its name."""
    jaxlm.import_run(arguments.file, arguments.run)
    print(arguments.run)
