"""Print the script that completes commands and flags in a shell.

examples:
  ranktape completion bash > ~/.local/share/bash-completion/completions/ranktape
  ranktape completion zsh > ~/.zfunc/_ranktape     # a folder on your fpath
  ranktape completion fish > ~/.config/fish/completions/ranktape.fish
"""

import argparse
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ranktape.cli.command_spec import Command

_PATHS = {"INPUT", "PATH", "FILE", "FOLDER", "NAME", "WHERE", "A", "B", "FROM", "TO"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell")


def run(options: argparse.Namespace) -> int:
    import shtab

    from ranktape.cli.command_spec import command_spec

    parser = argparse.ArgumentParser(prog="ranktape", add_help=False)
    _describe(command_spec(options.top_parser), parser, shtab.FILE)
    # shtab writes several values as `(*):`, which zsh takes for one.
    print(shtab.complete(parser, options.shell).replace('"(*):', '"*:'))
    return 0


def _describe(command: "Command", parser: argparse.ArgumentParser, files: object) -> None:
    """The real parser hides its rarer flags, and leaves the job's command to our own grammar."""

    def add(*names: str, is_path: bool, **more: Any) -> None:
        action = parser.add_argument(*names, **more)
        if is_path:
            vars(action)["complete"] = files
        elif not action.option_strings and not action.choices:
            vars(action)["complete"] = {"zsh": "( )"}  # or it would only list the flags

    for argument in command.arguments:
        names, told = (
            argument.names or (re.sub(r"\W", "_", argument.value),),
            argument.meaning.replace("%", "%%"),
        )
        if not argument.value:
            parser.add_argument(*names, action="store_true", help=told)
            continue
        is_path = argument.value in _PATHS and (argument.value != "NAME" or "--output" in names)
        nargs = "+" if argument.repeats else None
        add(*names, is_path=is_path, choices=argument.choices or None, nargs=nargs, help=told)
    if "COMMAND [ARGUMENT" in command.usage:
        add("command", is_path=True, nargs="+", help="the job's command")
    if command.commands:
        subparsers = parser.add_subparsers()
        for child in command.commands:
            summary = child.description.partition("\n")[0].replace("%", "%%")
            _describe(child, subparsers.add_parser(child.name, help=summary, add_help=False), files)
