"""The commands that turn a run into other files, or a file into a run: `export`, `import` and
`report`.
"""

import argparse
from typing import Any

import jaxlm
from jaxlm.cli.common import add_command, flag, given_options, load_run, option
from jaxlm.files import check_unnamed_output, output_path, write_output

_REPORT = "report.html"


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "export", _export, "runs/mine step.onnx --format=onnx")
    option(
        parser,
        "out OUT",
        "the file to write, or the folder for a portable export",
    )
    option(
        parser,
        "--format",
        "portable, safetensors, stablehlo, onnx, sherpa-offline, "
        "sherpa-streaming, word2vec, word2vec-binary or fasttext (default: from OUT's extension)",
    )
    flag(parser, "--int8", "quantise a portable export, which makes it smaller and faster")

    parser = add_command(
        commands, "import", _import, "lstm_fwd.pth runs/wt103 --vocabulary=itos_wt103.pkl"
    )
    option(
        parser,
        "file FILE",
        "word2vec, GloVe or fastText vectors, or a language model from fastai or awd-lstm-lm",
    )
    option(parser, "run RUN", "the run folder to make")
    option(parser, "--vocabulary FILE", "a language model's words (default: the list beside it)")
    flag(parser, "--backwards", "the language model was trained on reversed text")

    parser = add_command(commands, "report", _report, "runs/small runs/large --out=comparison.html")
    option(parser, "runs RUN", "run folders", nargs="+")
    option(parser, "--out", f"the page to write (default: {_REPORT})")


def _export(arguments: argparse.Namespace) -> None:
    """Write a model for other tools, and print the names of the files."""
    export = load_run(arguments, "export").export
    for path in export(
        arguments.out, arguments.format, **given_options(export, int8=arguments.int8)
    ):
        print(path)


def _import(arguments: argparse.Namespace) -> None:
    """Make a run folder from another tool's file, and print its name."""
    jaxlm.import_run(
        arguments.file,
        arguments.run,
        vocabulary=arguments.vocabulary,
        backwards=arguments.backwards,
    )
    print(arguments.run)


def _report(arguments: argparse.Namespace) -> None:
    """Write one HTML page with the curves, results and differing settings of runs."""
    from jaxlm.report.page import is_report, render_report
    from jaxlm.runs.illustrating import illustrate
    from jaxlm.store.run_folder import RunFolder

    out = output_path(arguments.out or _REPORT)
    if arguments.out is None:
        check_unnamed_output(out, is_report, "name the page with --out")
    write_output(
        out, render_report([RunFolder(run) for run in arguments.runs], illustrate).encode()
    )
    print(out)
