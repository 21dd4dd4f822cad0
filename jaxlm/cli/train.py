"""The commands that take a config."""

import argparse
import contextlib
import ctypes
import math
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import jaxlm
from jaxlm.cli.declaring import command, option, positive, together
from jaxlm.config.checks import check_config
from jaxlm.config.keys import describe
from jaxlm.config.loading import flatten, key_type, override, shipped_configs
from jaxlm.config.storing import own_code
from jaxlm.errors import Interrupted, UsageError
from jaxlm.files import check_unnamed_output, output_path

_PLOT = "lr-find.png"
CONFIG = together(
    option(
        "--config NAME[:PRESET]",
        f"{', '.join(shipped_configs())} or a config file; "
        "set any of its keys with --config.KEY=VALUE",
        required=True,
    ),
    option("--flagfile FILE", "read flags from this file, one on each line, as if they stood here"),
)


def expand_flags(words: list[str]) -> list[str]:
    """As Abseil reads them: each `--flagfile` gives way to its lines, and one dash does for two."""
    if any(word.startswith(("--flagfile", "-flagfile")) for word in words):
        from absl import flags

        try:
            words = flags.FlagValues().read_flags_from_files(words)
        except (flags.Error, UnicodeError) as error:
            reason = str(error).rpartition("flagfile: ")[2]
            raise UsageError(
                f"a flag file cannot be read ({reason}); give a UTF-8 file as --flagfile=FILE"
            ) from None
        bare = (
            word.removeprefix("\ufeff") for word in words if not re.match(r"\ufeff(#|//|$)", word)
        )
        words = list(bare)  # Notepad starts a file with a byte-order mark.
    return [f"-{word}" if re.match(r"-((no)?config|workdir)\b", word) else word for word in words]


def config_help(words: list[str]) -> str:
    """The keys of the config that a command line names, as the end of its help."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", nargs="?")
    name = finder.parse_known_args(words)[0].config
    if name:
        return describe(name)
    return "With --config=NAME, this help also lists that config's keys and presets."


def _read_config(name: str, overrides: Sequence[str]) -> ConfigDict:
    """Overrides have ml_collections' forms: `--config.KEY=VALUE`, `--config.KEY VALUE`,
    `--[no]config.FLAG`.

    Repeating a tuple's flag adds to it.
    """
    config = jaxlm.get_config(name)
    words = list(overrides)
    values: dict[str, list[str]] = {}
    while words:
        flag, equals, value = words.pop(0).partition("=")
        prefix, _, key = flag.partition(".")
        if prefix not in ("--config", "--noconfig"):
            raise UsageError(
                f"{flag} is not an option; set a config key as --config.KEY=VALUE, or see --help"
            )
        if not equals:
            if words and not words[0].startswith("--") and prefix == "--config":
                value = words.pop(0)
            elif key_type(config, key) is bool or isinstance(flatten(config).get(key), bool):
                value = str(prefix == "--config")
            else:
                raise UsageError(f"{flag} needs a value; write --config.{key}=VALUE")
        values.setdefault(key, []).append(value)
        override(config, key, *values[key])
    check_config(config)
    return config


def _keep_freed_memory() -> None:
    """Or glibc would give each step fresh pages, which cost up to a fifth of its time.

    This holds for the whole process, so only the command does it, and before JAX has any threads.
    """
    settings = {"trim threshold": (-1, 2**28), "mmap threshold": (-3, 2**28), "arenas": (-8, 1)}
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Other C libraries lack it.
        for number, value in settings.values():
            ctypes.CDLL(None).mallopt(number, value)


@command(
    "train --config=awd --config.data.dir=my_corpus --config.train.epochs=4",
    CONFIG,
    option("--workdir RUN", "the run folder (default: one under runs/, named by the config)"),
)
def train(config: str, overrides: Sequence[str] = (), workdir: str = "") -> None:
    """Train a model, or resume its training."""
    _keep_freed_memory()
    given = _read_config(config, overrides)
    from jaxlm.runs.setup import default_workdir

    workdir = workdir or str(default_workdir(given))
    try:
        result = jaxlm.train(given, workdir)
    except (Interrupted, KeyboardInterrupt) as stop:
        again = ["train", f"--config={config}", *overrides, f"--workdir={workdir}"]
        stop.add_note(f"To resume:\n  {_program()} {shlex.join(again)}")
        raise
    jax = sys.modules.get("jax")  # A run without a network never imports it.
    if jax is None or not jax.distributed.is_initialized() or jax.process_index() == 0:
        _print_result(result)
        print(f"The run folder is {workdir}. Next:")
        if not callable(given.task):  # What a user's own task evaluates, if anything, is up to it.
            trust = " --trust-code" if own_code(given) else ""
            print(f"  {_program()} eval {shlex.quote(workdir)}{trust}")
        print(f"  {_program()} report {shlex.quote(workdir)}")


def _print_result(result: dict[str, Any]) -> None:
    from jaxlm.training.logs import format_metrics

    summary = "Trained {params:,} parameters for {steps:,} steps in {train_seconds:,.0f} s."
    print(summary.format(**result))
    if estimate := result.get("estimate"):  # It is fairer than the validation figures.
        print(f"Estimate: {format_metrics(estimate)}")
        low, high = estimate["accuracy_interval"]
        basis = f"{estimate['texts']:,} {estimate['method']} texts"
        print(f"The accuracy's 95% interval is {low:.3f} to {high:.3f}, from {basis}.")
    elif validated := format_metrics(result["valid"]):
        print(f"Validation: {validated}")
    if result["test"] is not None:
        print(f"Test: {format_metrics(result['test'])}")


def _program() -> str:
    """What to type for `jaxlm`, which works whether or not this environment is activated."""
    script = Path(sys.executable).with_name("jaxlm")
    if shutil.which("jaxlm") == str(script):
        return "jaxlm"
    if not script.exists():
        return f"{shlex.quote(sys.executable)} -m jaxlm"
    if script.is_relative_to(Path.cwd()):
        script = script.relative_to(Path.cwd())
    return shlex.quote(str(script))


@command(
    "lr-find --config=awd --config.data.dir=my_corpus",
    CONFIG,
    option("--steps", "how many rates to try (default: %(default)s)", positive, default=100),
    option("--lowest", "the first rate (default: %(default)s)", float, default=1e-5),
    option("--highest", "the last rate (default: %(default)s)", float, default=1e3),
    option("--out", f"the plot to write (default: {_PLOT})"),
)
def find_rate(config: str, overrides: Sequence[str] = (), out: str = "", **options: Any) -> None:
    """Try rising learning rates for a few steps, plot the loss, and print a suggested rate."""
    given = _read_config(config, overrides)
    path = output_path(out or _PLOT, (".png", ".svg", ".pdf"))
    if not 0 < options["lowest"] < options["highest"] < math.inf:
        raise UsageError("--lowest must be over 0 and under --highest")
    from jaxlm.runs.setup import Setup
    from jaxlm.training.rate_finder import is_plot, sweep_rates

    if not out:
        check_unnamed_output(path, is_plot, "name the plot with --out")
    setup = Setup(given)
    with setup.tracing():
        sweep = sweep_rates(setup.plan(), setup.settings, **options)
    sweep.plot(path)
    rate = f"{sweep.suggestion:g}"
    advice = f"To use the rate: --config.optim.learning_rate={rate}"
    print(f"The plot is {path}. {advice}", file=sys.stderr)
    print(rate)
