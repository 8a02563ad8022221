"""nsys's grammar: `--x=y`, `--x y`, `-ftrue`, unique prefixes, and the job at a bare word.

argparse then sees only whole flags. Left to itself it would also judge the job's own arguments.
"""

import argparse
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ranktape.app.messages import say
from ranktape.cli.flags.table import EVERY, FLAGS, HONOURED, Flag, flags_of
from ranktape.cli.flags.words import split_words
from ranktape.util import limits
from ranktape.util.errors import RanktapeError

_PASTED_DASHES = ("\u2010", "\u2011", "\u2013", "\u2014", "\u2212")  # as documents set them


class Parser(argparse.ArgumentParser):
    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        if action.option_strings and arg_strings == ["--"]:  # argparse would give an empty list
            self.error(f"{action.option_strings[-1]} needs a value")
        return super()._get_values(action, arg_strings)


class _ShowHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: Any, tag: Any, __: Any = None) -> None:
        for action in parser._actions if tag else ():
            action.help = getattr(action, "full_help", action.help)
        parser.print_help()
        parser.exit()


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    parser.set_defaults(
        **{flag.key: None if flag.default is None else flag.parse(flag.default) for flag in FLAGS}
    )
    parser.set_defaults(flag_command=command)
    parser.add_argument(
        "--help-all", action=_ShowHelp, nargs="?", const="all", help=argparse.SUPPRESS
    )
    parser.epilog = (
        "`--help=all` has every flag. nsys's others are accepted, with a line on what is not done."
    )
    groups = {
        flag: parser.add_argument_group(title.lower())
        for title, flags in HONOURED.items()
        for flag in flags[:1]
    }
    group: Any = parser
    for flag in FLAGS:
        group = groups.get(flag, group)
        if command in flag.commands:
            told = flag.meaning.replace("%", "%%") + (
                f" (default: {flag.default})" if flag.default else ""
            )
            action = group.add_argument(
                *flag.names[: 2 if len(flag.names[0]) == 2 else 1],
                dest=flag.key,
                type=flag.parse,
                action="append" if flag.repeats else "store",
                metavar=flag.value.replace("[", "(").replace("]", ")")
                if flag.is_common
                else flag.value.partition("[")[0],
                help=told if flag.is_common else argparse.SUPPRESS,
            )
            action.full_help = argparse.SUPPRESS if flag.lacks else told


def typed_flags(
    parser: argparse.ArgumentParser, command: str, words: Sequence[str]
) -> tuple[list[str], list[str]]:
    """As `normalised`, but no --command-file is read."""
    return _Reader(parser, command).read(list(words))


def normalised(
    parser: argparse.ArgumentParser, command: str, words: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The flags, each as `--name=value`, and the job's command."""
    flags, job = typed_flags(parser, command, words)
    earlier: list[str] = []
    for path in (flag.partition("=")[2] for flag in flags if flag.startswith("--command-file=")):
        its_flags, its_job = _read_command_file(parser, command, path)
        if job and its_job:
            say(f"{path}: `{its_job[0]}` is no flag, so the file is ignored from there on.")
        earlier, job = earlier + its_flags, job or its_job
        if len(earlier) + len(flags) > limits.FLAGS:
            parser.error(limits.TOO_MANY_FLAGS)
    return earlier + flags, job


def apart_from_job(
    parser: argparse.ArgumentParser, words: Sequence[str], joined: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Splits flags from the job, where argparse reads them as typed. `joined` take values."""
    actions = parser._option_string_actions
    flags, job = [], list(words)
    while job and job[0].startswith("-") and job[0] not in ("-", "--"):
        flags.append(word := job.pop(0))
        names = (
            [word] if word in actions else [action for action in actions if action.startswith(word)]
        )
        if not names or actions[names[0]].nargs == 0 or not job:
            continue
        if names[0] in joined:
            flags[-1] += f"={job.pop(0)}"
            continue
        flags.append(job.pop(0))
        while actions[names[0]].nargs == "+" and job and not job[0].startswith("-"):
            flags.append(job.pop(0))
    return flags, job


def _read_command_file(
    parser: argparse.ArgumentParser, command: str, path: str
) -> tuple[list[str], list[str]]:
    try:
        # A byte that is not UTF-8 stays what it is, as on the command line.
        words = split_words(limits.read_typed_file(Path(path), errors="surrogateescape"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RanktapeError(
            f"cannot read {path}: {cause}. --command-file wants a text file of flags."
        ) from None
    is_whole_line = words[:2] in (["nsys", command], ["ranktape", command])
    try:
        flags, job = typed_flags(parser, command, words[2:] if is_whole_line else words)
    except RanktapeError as error:
        raise RanktapeError(f"in {path}: {error}") from None
    if any(flag.startswith("--command-file=") for flag in flags):
        parser.error(f"{path} names another --command-file; give both on the command line")
    return flags, job


class _Reader:
    def __init__(self, parser: argparse.ArgumentParser, command: str) -> None:
        self._parser, self._command = parser, command
        self._known = {name: flag for flag in flags_of(command) for name in flag.names}
        # The command's own, such as `start --all`.
        for action in parser._actions:
            for name in set(action.option_strings) - self._known.keys() - {"--help-all"}:
                self._known[name] = Flag(
                    tuple(action.option_strings), "", "", bare="" if action.nargs == 0 else None
                )

    def read(self, words: list[str]) -> tuple[list[str], list[str]]:
        flags: list[str] = []
        while words and words[0].startswith("-") and words[0] != "-":
            word = words.pop(0)
            if word == "--":
                break
            if len(flags) >= limits.FLAGS:
                self._parser.error(limits.TOO_MANY_FLAGS)
            if word.startswith("--"):
                typed, equals, attached = word.partition("=")
            else:
                typed, equals, attached = word[:2], word[2:], word[2:].removeprefix("=")
            flag = self._find(typed, word)
            if flag.name == "--help":
                return ["--help-all" if equals else "--help"], []
            if flag.bare == "" and not equals:
                flags.append(flag.name)
                continue
            value = attached if equals else self._value_for(flag, words)
            flags.append(f"{flag.name}={value}")
        if words and words[0].startswith(_PASTED_DASHES):
            self._parser.error(f"{words[0]} begins with a dash that is no hyphen; type it again")
        return flags, words

    def _value_for(self, flag: Flag, words: list[str]) -> str:
        if flag.bare is not None:
            return (
                words.pop(0) if words[:1] and words[0] in (flag.bare, *flag.harmless) else flag.bare
            )
        if not words or words[0] == "--" or words[0].partition("=")[0] in self._known:
            self._parser.error(
                f"{flag.name} needs a value" + (f": {flag.value}" if flag.value else "")
            )
        return words.pop(0)

    def _find(self, typed: str, word: str) -> Flag:
        if flag := self._known.get(typed):
            return flag
        if other := next((flag for flag in FLAGS if typed in flag.names), None):
            homes = [it for it in EVERY if it in other.commands]
            self._parser.error(f"{typed} is for {' and '.join(homes)}, not {self._command}")
        matches = {
            flag for name, flag in self._known.items() if len(typed) > 2 and name.startswith(typed)
        }
        if len(matches) == 1:
            return matches.pop()
        if matches:
            self._parser.error(
                f"{typed} could be {', '.join(sorted(flag.name for flag in matches))}"
            )
        meant = "--" + word.partition("=")[0].lstrip("-")
        nearest = difflib.get_close_matches(
            meant, [it for it in self._known if len(it) > 2], 1, 0.5
        )
        advice = f"; did you mean {nearest[0]}" if nearest else ""
        return self._parser.error(f"unknown argument {word.partition('=')[0]}{advice}")
