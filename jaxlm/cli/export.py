"""`jaxlm export`."""

import argparse
from typing import Any

from jaxlm.cli.common import add_command, add_run, load_run


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "export", _export, "runs/mine step.onnx --format=onnx")
    add_run(parser)
    parser.add_argument("out", metavar="OUT", help="the file to write; a whole model's vocabulary goes beside it")
    parser.add_argument(
        "--format", help="safetensors, stablehlo, onnx, word2vec or word2vec-binary (default: as OUT ends)"
    )


def _export(arguments: argparse.Namespace) -> None:
    """Write a model for other tools, and print the names of the files."""
    for path in load_run(arguments, "export").export(arguments.out, arguments.format):
        print(path)
