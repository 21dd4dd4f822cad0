"""The commands that take a config."""

import argparse
import contextlib
import ctypes
import math
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import jaxlm
from jaxlm.cli.common import add_command, option, positive
from jaxlm.config.checks import check_config
from jaxlm.config.keys import describe
from jaxlm.config.loading import flatten, key_type, override, shipped_configs
from jaxlm.config.storing import own_code
from jaxlm.errors import Interrupted, UsageError
from jaxlm.files import check_unnamed_output, output_path

_PLOT = "lr-find.png"


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "train",
        _train,
        "--config=awd --config.data.dir=my_corpus --config.train.epochs=4",
    )
    _add_config(parser)
    option(
        parser, "--workdir RUN", "the run folder (default: one under runs/, named by the config)"
    )

    parser = add_command(
        commands, "lr-find", _find_rate, "--config=awd --config.data.dir=my_corpus"
    )
    _add_config(parser)
    option(parser, "--steps", "how many rates to try (default: %(default)s)", positive, default=100)
    option(parser, "--lowest", "the first rate (default: %(default)s)", float, default=1e-5)
    option(parser, "--highest", "the last rate (default: %(default)s)", float, default=1e3)
    option(parser, "--out", f"the plot to write (default: {_PLOT})")


def _add_config(parser: argparse.ArgumentParser) -> None:
    option(
        parser,
        "--config NAME[:PRESET]",
        f"{', '.join(shipped_configs())} or a config file; "
        "set any of its keys with --config.KEY=VALUE",
        required=True,
    )
    option(
        parser,
        "--flagfile FILE",
        "read flags from this file, one on each line, as if they stood here",
    )
    parser.set_defaults(overrides=[])
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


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
    return (
        describe(name)
        if name
        else "With --config=NAME, this help also lists that config's keys and presets."
    )


def _read_config(arguments: argparse.Namespace) -> ConfigDict:
    """Overrides have ml_collections' forms: `--config.KEY=VALUE`, `--config.KEY VALUE`,
    `--[no]config.FLAG`.

    Repeating a tuple's flag adds to it.
    """
    config = jaxlm.get_config(arguments.config)
    words = list(arguments.overrides)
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


def _train(arguments: argparse.Namespace) -> None:
    """Train a model, or resume its training."""
    _keep_freed_memory()
    config = _read_config(arguments)
    from jaxlm.runs.setup import default_workdir
    from jaxlm.training.logs import format_metrics

    workdir = str(arguments.workdir or default_workdir(config))
    try:
        result = jaxlm.train(config, workdir)
    except (Interrupted, KeyboardInterrupt) as stop:
        again = [
            "train",
            f"--config={arguments.config}",
            *arguments.overrides,
            f"--workdir={workdir}",
        ]
        stop.add_note(f"To resume:\n  {_program()} {shlex.join(again)}")
        raise
    jax = sys.modules.get("jax")  # A run without a network never imports it.
    if jax is None or not jax.distributed.is_initialized() or jax.process_index() == 0:
        print(
            "Trained {params:,} parameters for {steps:,} steps in {train_seconds:,.0f} s.".format(
                **result
            )
        )
        if estimate := result.get("estimate"):  # It is fairer than the validation figures.
            print(f"Estimate: {format_metrics(estimate)}")
            low, high = estimate["accuracy_interval"]
            basis = f"{estimate['texts']:,} {estimate['method']} texts"
            print(f"The accuracy's 95% interval is {low:.3f} to {high:.3f}, from {basis}.")
        elif validated := format_metrics(result["valid"]):
            print(f"Validation: {validated}")
        if result["test"] is not None:
            print(f"Test: {format_metrics(result['test'])}")
        print(f"The run folder is {workdir}. Next:")
        if not callable(config.task):  # What a user's own task evaluates, if anything, is up to it.
            trust = " --trust-code" if own_code(config) else ""
            print(f"  {_program()} eval {shlex.quote(workdir)}{trust}")
        print(f"  {_program()} report {shlex.quote(workdir)}")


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


def _find_rate(arguments: argparse.Namespace) -> None:
    """Try rising learning rates for a few steps, plot the loss, and print a suggested rate."""
    config = _read_config(arguments)
    out = output_path(arguments.out or _PLOT, (".png", ".svg", ".pdf"))
    if not 0 < arguments.lowest < arguments.highest < math.inf:
        raise UsageError("--lowest must be over 0 and under --highest")
    from jaxlm.runs.setup import Setup
    from jaxlm.training.rate_finder import is_plot, sweep_rates

    if arguments.out is None:
        check_unnamed_output(out, is_plot, "name the plot with --out")
    setup = Setup(config)
    with setup.tracing():
        sweep = sweep_rates(
            setup.plan(), setup.settings, arguments.lowest, arguments.highest, arguments.steps
        )
    sweep.plot(out)
    print(
        f"The plot is {out}. To use the rate: --config.optim.learning_rate={sweep.suggestion:g}",
        file=sys.stderr,
    )
    print(f"{sweep.suggestion:g}")
