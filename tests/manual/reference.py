"""Writes docs/reference.md from the commands' help and the configs' comments: python -m
tests.manual.reference
"""

import argparse
import re
from pathlib import Path

import jaxlm
from jaxlm.cli import make_parser
from jaxlm.config.keys import meanings
from jaxlm.config.loading import flatten, import_file, shipped_configs
from jaxlm.tasks.table import system_type

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
OPENING = """# Reference

Every [command](#commands), [config key](#config-keys) and [preset](#configs-and-presets).
This page is generated from the source by `python -m tests.manual.reference`; do not edit it.
`jaxlm COMMAND --help` gives the same text."""


def plain(text):
    """Text that Markdown shows as it is."""
    return re.sub(r"([<*|])", r"\\\1", text)


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def shown(value):
    value = round(value, 8) if isinstance(value, float) else value
    return "unset" if value is None else "empty" if value == "" else f"`{value}`"


def form(action):
    """An argument as it is typed."""
    name = action.metavar or action.dest.upper()
    if not action.option_strings:
        return {"?": f"[{name}]", "*": f"[{name} ...]", "+": f"{name} ..."}.get(action.nargs, name)
    return ", ".join(action.option_strings) + f"={name}" * (action.nargs != 0)


def meaning(action):
    choices = f"; one of {', '.join(action.choices)}" if action.choices else ""
    return plain(action.help % vars(action) + choices)


def commands():
    parsers = make_parser().get_default("commands")
    yield "## Commands"
    yield table(
        ["command", "does"],
        ([f"[`{name}`](#{name})", plain(p.description)] for name, p in parsers.items()),
    )
    for name, parser in parsers.items():
        actions = [
            action
            for action in parser._actions
            if action.dest != "help" and action.help != argparse.SUPPRESS
        ]
        actions.sort(key=lambda action: bool(action.option_strings))
        needed = [
            form(action) for action in actions if action.required or not action.option_strings
        ]
        yield f"### {name}"
        yield (
            f"`{' '.join(['jaxlm', name, *needed])}`, "
            f"such as `{parser.epilog.removeprefix('Example: ')}`"
        )
        if actions:
            yield table(
                ["argument", "meaning"],
                ([f"`{form(action)}`", meaning(action)] for action in actions),
            )


def keys():
    configs, rows = shipped_configs(), {}
    for name, path in configs.items():
        known = meanings(path)
        for key, value in flatten(jaxlm.get_config(name)).items():
            rows.setdefault((key, known[key]), {}).setdefault(shown(value), []).append(name)

    def defaults(users):
        everywhere = [*users.values()] == [[*configs]]
        return "<br>".join(
            value if everywhere else f"{', '.join(names)}: {value}"
            for value, names in users.items()
        )

    yield "## Config keys"
    yield (
        "Set one with `--config.KEY=VALUE`, and unset it with `None`. "
        "A default that names no config holds for all."
    )
    for section in dict.fromkeys(
        key.rpartition(".")[0] for key, _ in sorted(rows, key=lambda row: "." in row[0])
    ):
        mine = sorted(row for row in rows if row[0].rpartition(".")[0] == section)
        yield f"### The {section or 'top-level'} keys"
        yield table(
            ["key", "default", "meaning"],
            ([f"`{k}`", defaults(rows[k, text]), plain(text)] for k, text in mine),
        )


def presets():
    yield "## Configs and presets"
    yield (
        "Choose a preset with `--config=NAME:PRESET`. "
        "It changes the keys that are listed beside it."
    )
    for name, path in shipped_configs().items():
        module, config = import_file(path), jaxlm.get_config(name)
        figures = ", ".join(f"`{figure}`" for figure in system_type(config.task).figures)
        yield f"### {name}"
        yield f"{plain(module.__doc__.splitlines()[0])} `train.best_by` may be {figures}."
        changes = {
            preset: ", ".join(
                f"`{key}={value}`" for key, value in values.items() if value != config[key]
            )
            for preset, values in module.PRESETS.items()
        }
        yield table(["preset", "sets"], ([f"`{preset}`", text] for preset, text in changes.items()))


def reference():
    return "\n\n".join([OPENING, *commands(), *keys(), *presets()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
