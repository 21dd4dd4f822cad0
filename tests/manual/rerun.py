"""Runs a page's samples at full size, as a reader would, as far as its last output, and writes that
into the page.

python -m tests.manual.rerun docs/tutorial-classifier.md
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.manual.pages import check_output, download, samples


def run(sample, folder, copies):
    """Returns what the sample printed."""
    if sample.config_file:
        (folder / sample.config_file).write_text(sample.code, encoding="utf-8")
        return ""
    if sample.language == "python":
        return printed_by(["python", "-c", sample.code], folder)
    printed = ""
    for command in sample.commands:
        if copies and (name := download(command)):
            shutil.copyfile(
                next(path for place in copies if (path := place / name).exists()), folder / name
            )
        elif "pip install" not in command:
            printed += printed_by(["bash", "-o", "pipefail", "-c", command], folder)
    return printed


def printed_by(words, folder):
    start = time.perf_counter()
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    print(f"{time.perf_counter() - start:,.0f} s: {words[-1].splitlines()[0]}", file=sys.stderr)
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument(
        "--copies", type=Path, nargs="+", help="folders to take files from, in place of downloading"
    )
    parser.add_argument(
        "--folder", type=Path, help="where to work; runs there are resumed (default: an empty one)"
    )
    parser.add_argument(
        "--check", action="store_true", help="compare with the page, and leave it as it is"
    )
    arguments = parser.parse_args()
    text = arguments.page.read_text(encoding="utf-8")
    found = list(samples(text))
    while found and found[-1].output is None:
        found.pop()
    with tempfile.TemporaryDirectory() as empty:
        (folder := arguments.folder or Path(empty)).mkdir(parents=True, exist_ok=True)
        results = [(sample, run(sample, folder, arguments.copies)) for sample in found]
    for sample, printed in reversed([result for result in results if result[0].output is not None]):
        if arguments.check:
            check_output(sample, printed, same_job=True)
        text = text[: sample.span[0]] + printed + text[sample.span[1] :]
    if not arguments.check:
        arguments.page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
