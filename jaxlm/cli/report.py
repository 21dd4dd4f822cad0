"""`jaxlm report`."""

import argparse
from typing import Any

from jaxlm.cli.common import add_command
from jaxlm.files import output_path, write_atomically


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "report", _report, "runs/small runs/large --out=comparison.html")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders")
    parser.add_argument("--out", default="report.html", help="the page to write (default: %(default)s)")


def _report(arguments: argparse.Namespace) -> None:
    """Write one HTML page with the curves, results and differing settings of runs."""
    from jaxlm.tasks.runs import illustrate
    from jaxlm.training.report import render_report
    from jaxlm.training.run_folder import RunFolder

    out = output_path(arguments.out)
    write_atomically(out, render_report([RunFolder(run) for run in arguments.runs], illustrate).encode())
    print(out)
