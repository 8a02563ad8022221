"""The commands in the manual's code blocks."""

import itertools
import re
import shlex
import textwrap

from support.commands import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
_BLOCK = re.compile(r"^ *```(sh|console|python)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_RUNS_ANOTHER = re.compile(r"ranktape|srun|mpirun|ssh|\w+=.*", re.DOTALL)


def _is_whole(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return False
    return True


def snippets(page):
    """In order: "python" and a block, or "sh" and one command."""
    for language, block in _BLOCK.findall(page.read_text()):
        if language == "python":
            yield language, textwrap.dedent(block)
            continue
        lines = iter(textwrap.dedent(block).splitlines())
        for command in lines:
            if language == "console" and not command.startswith("$ "):
                continue
            while not _is_whole(command):
                command += "\n" + next(lines)
            yield "sh", command.removeprefix("$ ")


def ranktape_arguments(command):
    """Those of each `ranktape` in a shell's line."""
    text = re.sub(r'"\$\((.*?)\)"', r"; \1", command.replace("\\\n", " "))
    words = shlex.shlex(text, posix=True, punctuation_chars=";&|<>")
    words.whitespace_split = True
    for _, group in itertools.groupby(words, lambda it: bool(re.fullmatch("[;&|<>]+", it))):
        simple = list(group)
        if "ranktape" in simple and _RUNS_ANOTHER.fullmatch(simple[0]):
            yield simple[simple.index("ranktape") + 1 :]
