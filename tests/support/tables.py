"""Compares what ranktape prints with what nsys prints."""

import contextlib
import csv
import io
import re
from pathlib import Path

from ranktape.cli.main import main
from support.commands import run
from support.peers import peer

csv.field_size_limit(1 << 24)


def parsed(text):
    return [row for row in csv.reader(io.StringIO(text, newline="")) if row]


def printed(*arguments, status=0):
    """ranktape's stdout. It runs in this process, which saves a start for each table."""
    with contextlib.redirect_stdout(io.StringIO(newline="")) as out:
        assert main(list(map(str, arguments))) == status
    return out.getvalue()


def our_table(name, *arguments, command="stats"):
    return parsed(printed(command, "-q", "-f", "csv", "-r", name, *arguments))


def nsys_tables(names, file, *arguments, command="stats"):
    """By name. One that nsys skips is empty."""
    options = ["-f", "csv", "-o", "nsys", "--force-overwrite", "true", *arguments]
    run(peer("nsys", "nsys"), command, "-r", ",".join(names), *options, file)
    paths = {name: Path(f"nsys_{name.replace(':', '_')}.csv") for name in names}
    return {name: parsed(it.read_text()) if it.exists() else [] for name, it in paths.items()}


def assert_same_table(ours, theirs, without=()):
    """Integers and text exactly, decimals to their last digit's rounding, ties in any order."""
    assert ours[:1] == theirs[:1]
    assert len(ours) == len(theirs)
    kept = [index for index, name in enumerate(ours[0] if ours else []) if name not in without]

    def key(row):
        exact = [row[index] for index in kept if not _decimals(row[index])]
        return exact, [float(row[index]) for index in kept if _decimals(row[index])]

    for own, peers in zip(sorted(ours[1:], key=key), sorted(theirs[1:], key=key), strict=True):
        for index in kept:
            if own[index] != peers[index]:
                places = _decimals(peers[index])
                assert places and _decimals(own[index]) == places, (ours[0][index], own, peers)
                off_by = abs(float(own[index]) - float(peers[index])) * 10**places
                assert off_by < 1.01, (ours[0][index], own, peers)


def _decimals(cell):
    return len(match[1]) if (match := re.fullmatch(r"-?\d+\.(\d+)", cell)) else 0
