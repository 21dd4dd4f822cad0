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

from jaxlm.cli import check, convert, filter, speech, train, using
from jaxlm.errors import Interrupted, JaxlmError, UsageError, for_terminal, in_command, warn_once
from jaxlm.signals import Terminated, stopping_on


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
    for module in (train, using, filter, speech, convert, check):
        module.add_commands(commands)
    parser.set_defaults(commands=commands.choices)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    parser = make_parser()
    if not words or (command := parser.get_default("commands").get(words[0])) is None:
        return parser.parse_args(words or ["--help"])
    # A space in front keeps `-man` from being taken for an option.
    if command.get_default("signed_words"):
        words = [f" {word}" if re.match(r"-(?!-|h$)", word) else word for word in words]
    if command.get_default("overrides") is None:
        # So that an option may stand between RUN and FILE.
        return command.parse_intermixed_args(words[1:])
    words = train.expand_flags(words)
    if {"-h", "--help"} & set(words):
        command.epilog = f"{command.epilog}\n\n{train.config_help(words)}"
    arguments, overrides = command.parse_known_args(words[1:])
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
        is_output = error.filename is None and error.errno in (
            errno.ENOSPC,
            errno.EFBIG,
            errno.EDQUOT,
        )
        # Every other write names its file.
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
    arguments.own_process = argv is None
    warn_once.cache_clear()
    with contextlib.ExitStack() as arguments.until_done:
        arguments.run_command(arguments)
    sys.stdout.flush()


def _discard_output() -> None:
    """Or Python would try to write it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
