"""`jaxlm check`."""

from jaxlm.cli.declaring import command
from jaxlm.errors import JaxlmError


@command("check > devices.md")
def check() -> None:
    """Test the ops and each task on this machine's devices, and print a table for a bug report."""
    from jaxlm.runs.compilation import compilation_cache
    from jaxlm.selfcheck import table

    print(*table.heading(), "", sep="\n")
    print(_row("check", "result", "figures"))
    print(_row("---", "---", "---"))
    failed = []
    with compilation_cache():
        for name, passed, figures in table.rows():
            print(_row(name, "ok" if passed else "FAILED", figures))
            failed += [name] * (not passed)
    if failed:
        raise JaxlmError(
            f"these checks failed: {'; '.join(failed)}. Put the whole table in a bug report"
        )


def _row(name: str, result: str, figures: str) -> str:
    """Markdown, which also lines up in a terminal."""
    return f"| {name:33} | {result:6} | {figures.replace('|', '/'):48} |"
