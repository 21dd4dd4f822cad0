"""The `jaxlm` command.

It parses arguments and prints; JAX is imported only once there is work to do.
"""

import argparse
import contextlib
import errno
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from jaxlm.cli import check, classify, convert, filter, speech, train, using
from jaxlm.cli.loading import compiling, load_models, without_collecting
from jaxlm.errors import Interrupted, JaxlmError, UsageError, for_terminal, in_command, warn_once
from jaxlm.signals import Terminated, stopping_on

_COMMANDS = (
    *(train.train, train.find_rate),
    *(using.evaluate, using.score, using.surprisal, using.generate, using.suggest),
    *(classify.classify, using.translate, using.similar, filter.filter_corpus),
    *(speech.rescore, speech.decode),
    *(convert.export, convert.import_run, convert.report, check.check),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxlm",
        description="Train and use small recurrent text models.",
        epilog="Example: jaxlm train --config=awd",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        summary = command.function.__doc__
        own = commands.add_parser(command.name, help=summary, allow_abbrev=False)
        own.description = summary
        own.epilog = f"Example: jaxlm {command.example}"
        own.set_defaults(command=command)
        for add in command.options:
            add(own)
    parser.set_defaults(commands=commands.choices)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    parser = make_parser()
    own = parser.get_default("commands").get(words[0]) if words else None
    if own is None:
        return parser.parse_args(words or ["--help"])
    command = own.get_default("command")
    if command is using.similar:  # A space in front keeps `-man` from being taken for an option.
        words = [f" {word}" if re.match(r"-(?!-|h$)", word) else word for word in words]
    if train.CONFIG not in command.options:
        return own.parse_intermixed_args(words[1:])  # An option may stand between RUN and FILE.
    words = train.expand_flags(words)
    if {"-h", "--help"} & set(words):
        own.formatter_class = argparse.RawDescriptionHelpFormatter
        own.epilog = f"{own.epilog}\n\n{train.config_help(words)}"
    arguments, overrides = own.parse_known_args(words[1:])
    arguments.overrides = overrides
    return arguments


class _WithExamples(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return for_terminal(record)


def main(argv: Sequence[str] | None = None) -> int:
    handler = logging.StreamHandler()
    handler.setFormatter(_WithExamples())
    # Or a library would, with a level and a name before each warning.
    logging.basicConfig(handlers=[handler])
    outside = in_command.set(True)
    try:
        with stopping_on(signal.SIGINT, signal.SIGTERM):
            _run(argv)
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
        print("Stopped.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        # Python's own exit may crash, if XLA is still compiling in another thread.
        if argv is None:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(128 + number)
        return 128 + number
    except Interrupted as error:
        print(error, *getattr(error, "__notes__", ()), file=sys.stderr)
        return error.exit_code
    except JaxlmError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:  # The reader has all that it wants, as with `| head`.
        _discard_output()
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
        is_output = is_full and error.filename is None  # Every other write names its file.
        place = "standard output" if is_output else error.filename
        problem = f"{place}: {error.strerror}" if place else error
        if is_output:
            _discard_output()
        print(f"Error: {problem}; put that right, and run the same command again", file=sys.stderr)
        return 1
    finally:
        in_command.reset(outside)
    return 0


def _run(argv: Sequence[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    options = {name: value for name, value in vars(arguments).items() if value is not None}
    options.pop("commands", None)
    command = options.pop("command")
    warn_once.cache_clear()
    if command.opens_model:
        verbs = [other.name for other in _COMMANDS if other.opens_model]
        with without_collecting() if argv is None else contextlib.nullcontext():
            model = load_models(options, command.name, verbs)
        with compiling():
            command.function(model, **options)
    else:
        command.function(**options)
    sys.stdout.flush()


def _discard_output() -> None:
    """Or Python would try to write it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
