"""Tab, in the real shells."""

import contextlib
import os
import sys
from pathlib import Path

import pexpect
import pytest
from support.commands import ranktape, run
from support.peers import installed

# What is typed before Tab, and the last word after it.
COMPLETED = {
    "rep": "report",
    "report --for": "--format",
    "report --format ht": "html",
    "report my_r": "my_run.ranktape",
    "report --top 3 first my_r": "my_run.ranktape",
    "profile --finish-t": "--finish-timeout",
    "profile --stats tr": "true",
    "profile -o run python my_t": "my_train.py",
    "kube coll": "collect",
    "kube collect --foll": "--follow",
}
SETUP = {
    "bash": ("--norc --noprofile", "source ./script"),
    "zsh": ("-f", "fpath+=$PWD; cp script _ranktape; autoload compinit; compinit -u -D"),
}


def write_script(shell):
    Path("script").write_text(ranktape("completion", shell).stdout)
    Path("my_run.ranktape").mkdir()
    Path("my_train.py").touch()


@pytest.mark.parametrize("shell", SETUP)
def test_tab(shell):
    write_script(shell)
    flags, setup = SETUP[shell]
    environ = os.environ | {"TERM": "dumb", "HOME": os.getcwd()}
    terminal = pexpect.spawn(installed(shell), flags.split(), env=environ, encoding="utf-8")
    with contextlib.closing(terminal):
        terminal.delaybeforesend = None
        terminal.sendline(f'{setup}; ranktape() {{ echo "last:${{@: -1}}:$((6 * 7))"; }}')
        found = {}
        for typed in COMPLETED:
            terminal.sendline(f"ranktape {typed}\t")
            terminal.expect(r"last:(\S*?)/?:42")
            found[typed] = terminal.match[1]
        terminal.sendline("exit")
        terminal.expect(pexpect.EOF)

    assert found == COMPLETED


def test_fish():
    write_script("fish")
    asks = "".join(f"; echo (complete -C 'ranktape {typed}')[1]" for typed in COMPLETED)
    lines = run(installed("fish"), "--no-config", "-c", f"source script{asks}").stdout.splitlines()

    assert [it.partition("\t")[0].rstrip("/") for it in lines] == list(COMPLETED.values())


def test_other_commands_do_not_load_it():
    script = "import sys; from ranktape.cli.main import *; build_parser(); print(*sys.modules)"
    loaded = run(sys.executable, "-c", script).stdout.split()

    assert "ranktape.cli.completion" in loaded
    assert not {"shtab", "ranktape.cli.command_spec"} & set(loaded)
