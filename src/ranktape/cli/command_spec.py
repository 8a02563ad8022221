"""The commands and their arguments as plain data, for shell completion and the manual."""

import argparse
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Argument:
    names: tuple[str, ...]  # none for a positional one
    value: str  # how to write it; empty for a flag that takes none
    meaning: str
    choices: tuple[str, ...]
    repeats: bool  # several values may follow


@dataclass(frozen=True)
class Command:
    name: str
    description: str
    usage: str
    arguments: tuple[Argument, ...]
    commands: tuple["Command", ...]
    recording_flags: str | None  # whose rows of flags/table.py it takes


def command_spec(parser: argparse.ArgumentParser) -> Command:
    """Leaves out what no help shows, such as the flags that are only accepted."""
    arguments, commands = [], []
    for action in parser._actions:
        meaning = getattr(action, "full_help", action.help)
        if isinstance(action, argparse._SubParsersAction):
            commands += [
                command_spec(command) for command in action.choices.values() if command.description
            ]
        elif meaning != argparse.SUPPRESS:
            default = f"default: {str(action.default).lower()}" if action.default else ""
            arguments.append(_argument(action, meaning % vars(action) if meaning else default))
    return Command(
        parser.prog.rpartition(" ")[2],
        parser.description or "",
        parser.usage or _usage(parser.prog, arguments, bool(commands)),
        tuple(arguments),
        tuple(commands),
        parser.get_default("flag_command"),
    )


def _argument(action: argparse.Action, meaning: str) -> Argument:
    choices = tuple(map(str, action.choices or ()))
    value = str(action.metavar or "|".join(choices) or action.dest.upper())
    if re.fullmatch(r"[a-z]\w*(\|[a-z]\w*)+", value):
        choices = choices or tuple(value.split("|"))
    if action.nargs == "?":
        value = f"[{value}]"
    names = tuple(action.option_strings)
    return Argument(
        names, (value if action.nargs != 0 else ""), meaning, choices, action.nargs == "+"
    )


def _usage(name: str, arguments: list[Argument], has_commands: bool) -> str:
    positional = [
        argument.value + (" ..." if argument.repeats else "")
        for argument in arguments
        if not argument.names
    ]
    return " ".join([name, "COMMAND ..." if has_commands else "[options]", *positional])
