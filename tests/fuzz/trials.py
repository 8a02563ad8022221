"""Runs a trial for each seed. docs/development/internals.md says how to run more."""

import contextlib
import io
import itertools
import os
import random
import shutil
import time
import traceback
from pathlib import Path

from ranktape.cli.main import main

NUMBERS = (0, 1, -1, 2, 255, 4096, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**53, 2**62, 2**63 - 1)
TEXTS = (
    *(
        "",
        " ",
        "0",
        "-1",
        "9" * 30,
        "1e999",
        "nan",
        "٣",
        "²",
        "é",
        "'",
        '"',
        "\\",
        "%",
        "$x",
        "<b>",
    ),
    *("\n", "null", "[]", "[[]]", "[null]", "{}", "[-1]", '["a"]', "[[1e99, 0]]", "[" * 200),
)
READINGS = (
    ["report", "-o", "out.html"],
    ["report"],
    ["stats"],
    ["export", "-t", "sqlite", "-o", "out"],
    ["export", "-t", "perfetto", "-o", "out"],
    ["dlprof", "--reports=all", "--database"],
)


def fuzz(trial, count):
    """`trial` gets a `Random`. Each distinct failure is shown once, with its seed."""
    first = int(os.environ.get("FUZZ_SEED", 0))
    end = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", "inf"))
    failures, done = {}, 0
    for seed in range(first, first + count) if end == float("inf") else itertools.count(first):
        try:
            trial(random.Random(seed))
        except Exception as error:
            error.add_note(f"FUZZ_SEED={seed}")
            place = traceback.extract_tb(error.__traceback__)[-1]
            failures.setdefault((place.filename, place.lineno, str(error)[:40]), error)
        done += 1
        if time.monotonic() > end:
            break
    print(f"{done:,} inputs")
    if failures:
        raise ExceptionGroup(f"in {done:,} inputs", list(failures.values())[:15])


@contextlib.contextmanager
def empty_folder():
    for folder in ("trial", os.environ["XDG_CACHE_HOME"]):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir("trial")
    with contextlib.chdir("trial"):
        yield


def read_somehow(chance, path, capfd):
    """One of the commands must give its answer."""
    capfd.readouterr()
    with contextlib.redirect_stdout(io.StringIO()):
        status = main([*chance.choice(READINGS), str(path)])
    if status:
        raise AssertionError(capfd.readouterr().err.rpartition("ranktape: ")[2])


def odd_number(chance):
    return chance.choice((1, 1, -1)) * chance.choice(NUMBERS)


def odd_value(chance):
    kind = chance.randrange(8)
    if kind < 3:
        return odd_number(chance)
    if kind < 5:
        return chance.choice(TEXTS)
    if kind == 5:
        return chance.choice((None, True, 0.5, 1e15, -3e15, 1e300, 2**70, float("nan"), "\ud800"))
    values = [odd_value(chance) for _ in range(chance.randrange(3))]
    return values if kind == 6 else dict(zip(("name", "a"), values, strict=False))


def _places(value):
    is_list = isinstance(value, list)
    for key in value if isinstance(value, dict) else range(len(value)) if is_list else ():
        yield value, key
        yield from _places(value[key])


def change_a_value(chance, document):
    if places := list(_places(document)):
        parent, key = chance.choice(places)
        if chance.random() < 0.15:
            del parent[key]
        else:
            parent[key] = odd_value(chance)


def change_bytes(chance, data, insertions):
    """Gives the new bytes, and the span of the old ones that was hit."""
    start = chance.randrange(len(data) + 1)
    end = start + chance.choice((0, 1, 1, 3, 40))
    other = chance.randrange(len(data) + 1)
    new = chance.choice((b"", chance.randbytes(2), data[other : other + 30], *insertions))
    return data[:start] + new + data[end:], (start, end)


def fixture_run(name):
    """A copy of a run of the released format."""
    source = Path(__file__).parents[1] / "fixtures" / "format-1" / f"{name}.ranktape"
    return Path(shutil.copytree(source, "run.ranktape"))
