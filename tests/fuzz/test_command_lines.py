import shlex
from pathlib import Path

import pytest
from fuzz.trials import TEXTS, fuzz, odd_number

from ranktape import RanktapeError
from ranktape.cli.flags import meaning
from ranktape.cli.flags.words import split_words
from ranktape.cli.main import build_parser

pytestmark = pytest.mark.quick


VALUES = (
    *("true", "none", "all", "nvtx", "cuda,osrt", "5", "1.5", "60s", "20G", "1:9", ":", "a@b"),
    *("repeat:2", "A=1,B=2", "sigkill", "inf", "1e308", "-0", "9" * 5000, "%q{", "%h", "\udcff"),
    *("-", "--", "=", "flags", ".", "x" * 300, *TEXTS),
)
SHELL = ("'", '"', "\\", " ", "\t", "a", "-", "=", "é", "a#")


def flag_words(chance, names):
    name = chance.choice(names)
    name = name[: chance.randrange(3, 12)] if chance.random() < 0.05 else name
    value = chance.choice((chance.choice(VALUES), chance.choice(VALUES), str(odd_number(chance))))
    return chance.choices(
        ([f"{name}={value}"], [name, value], [name], [name + value]), (9, 9, 1, 1)
    )[0]


def commands_of(parser):
    return parser._subparsers._group_actions[0].choices


def test_any_flags_are_understood_or_refused_in_words():
    parser = build_parser()
    commands = commands_of(parser)

    def trial(chance):
        command = chance.choice(("profile", "profile", "launch", "start", "env", *commands))
        names = [it for it in commands[command]._option_string_actions if it[:3] not in "--h -h"]
        words = [
            it for _ in range(chance.randrange(4)) for it in flag_words(chance, names or ["-x"])
        ]
        Path("flags").write_bytes(" ".join(words).encode(errors="surrogateescape"))
        if command == "profile" and chance.random() < 0.3:
            words = ["--command-file", "flags"]
        try:
            options, _ = parser.parse_known_args([command, *words, "job"])
            if getattr(options, "flag_command", None):
                meaning.sources_from(options)
                meaning.plan_from(options, meaning.collecting_from(options))
        except RanktapeError as error:
            assert str(error).endswith(".")
        except SystemExit as shown_help:
            assert not shown_help.code

    fuzz(trial, 2000)


def test_the_jobs_arguments_are_never_touched():
    parser = build_parser()

    def trial(chance):
        command = chance.choice(("profile", "launch", "dlprof"))
        names = list(commands_of(parser)[command]._option_string_actions)
        job = ["python", *(it for _ in range(3) for it in flag_words(chance, names))]

        assert parser.parse_known_args([command, "-y", "1", *job])[0].command == job

    fuzz(trial, 500)


def test_words_are_split_as_shlex_does_where_there_is_no_comment():
    def outcome(split, text):
        try:
            return split(text)
        except ValueError:
            return None

    def trial(chance):
        text = "".join(chance.choices(SHELL, k=chance.randrange(12))) + "z"

        assert outcome(split_words, text) == outcome(shlex.split, text), text

    fuzz(trial, 3000)
