"""The commands that turn a run into other files, or a file into a run: `export`, `import` and
`report`.
"""

from typing import Any

import jaxlm
from jaxlm.cli.declaring import RUN_FOLDER, command, flag, option
from jaxlm.cli.loading import check_takes
from jaxlm.files import check_unnamed_output, output_path, write_output

_REPORT = "report.html"


@command(
    "export runs/mine step.onnx --format=onnx",
    RUN_FOLDER,
    option("out OUT", "the file to write, or the folder for a portable export"),
    option(
        "--format",
        "portable, safetensors, stablehlo, onnx, sherpa-offline, "
        "sherpa-streaming, word2vec, word2vec-binary or fasttext (default: from OUT's extension)",
    ),
    flag("--int8", "quantise a portable export, which makes it smaller and faster"),
)
def export(model: Any, out: str, format: str | None = None, **options: Any) -> None:
    """Write a model for other tools, and print the names of the files."""
    check_takes(model.export, options)
    for path in model.export(out, format, **options):
        print(path)


@command(
    "import lstm_fwd.pth runs/wt103 --vocabulary=itos_wt103.pkl",
    option(
        "file FILE",
        "word2vec, GloVe or fastText vectors, or a language model from fastai or awd-lstm-lm",
    ),
    option("run RUN", "the run folder to make"),
    option("--vocabulary FILE", "a language model's words (default: the list beside it)"),
    flag("--backwards", "the language model was trained on reversed text"),
)
def import_run(file: str, run: str, **options: Any) -> None:
    """Make a run folder from another tool's file, and print its name."""
    jaxlm.import_run(file, run, **options)
    print(run)


@command(
    "report runs/small runs/large --out=comparison.html",
    option("runs RUN", "run folders", nargs="+"),
    option("--out", f"the page to write (default: {_REPORT})"),
)
def report(runs: list[str], out: str | None = None) -> None:
    """Write one HTML page with the curves, results and differing settings of runs."""
    from jaxlm.report.page import is_report, render_report
    from jaxlm.runs.illustrating import illustrate
    from jaxlm.store.run_folder import RunFolder

    path = output_path(out or _REPORT)
    if out is None:
        check_unnamed_output(path, is_report, "name the page with --out")
    page = render_report([RunFolder(run) for run in runs], illustrate)
    write_output(path, page.encode())
    print(path)
