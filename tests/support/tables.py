"""Compares what ranktape prints with what nsys prints."""

import csv
import io
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from support.commands import printed, run
from support.peers import peer

csv.field_size_limit(1 << 24)


def parsed(text):
    return [row for row in csv.reader(io.StringIO(text, newline="")) if row]


def our_table(name, *arguments, command="stats"):
    return parsed(printed(command, "-q", "-r", name, *_as_csv(arguments)))


def _as_csv(arguments):
    return arguments if "-f" in arguments else ("-f", "csv", *arguments)


def our_tables(names, file, *arguments, command="stats"):
    """By name, from one opening of the file."""
    return _tables(partial(printed, command, "-q"), names, file, arguments)


def nsys_tables(names, file, *arguments, command="stats"):
    """By name. One that nsys skips is empty."""
    return _tables(partial(run, peer("nsys", "nsys"), command), names, file, arguments)


def _tables(program, names, file, arguments):
    with TemporaryDirectory(dir=".") as folder:
        outputs = ",".join(f"{folder}/{number}" for number in range(len(names)))
        options = ["-r", ",".join(names), "-o", outputs, *_as_csv(arguments)]
        program(*options, file)
        written = {int(it.name.partition("_")[0]): it.read_text() for it in Path(folder).iterdir()}
    return {name: parsed(written.get(number, "")) for number, name in enumerate(names)}


def assert_same_table(ours, theirs):
    """Integers and text exactly, decimals to their last digit's rounding, ties in any order."""
    assert ours[:1] == theirs[:1], (ours[:2], theirs[:2])
    assert len(ours) == len(theirs)

    def key(row):
        exact = [cell for cell in row if not _decimals(cell)]
        return exact, [float(cell) for cell in row if _decimals(cell)]

    for own, peers in zip(sorted(ours[1:], key=key), sorted(theirs[1:], key=key), strict=True):
        for index in range(len(own)):
            if own[index] != peers[index]:
                places = _decimals(peers[index])
                assert places and _decimals(own[index]) == places, (ours[0][index], own, peers)
                off_by = abs(float(own[index]) - float(peers[index])) * 10**places
                assert off_by < 1.01, (ours[0][index], own, peers)


def assert_same_tables(ours, theirs):
    for name, table in theirs.items():
        assert_same_table(ours[name], table)


def _decimals(cell):
    return len(match[1]) if (match := re.fullmatch(r"-?\d+\.(\d+)", cell)) else 0
