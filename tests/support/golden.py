"""Compares a JSON report with the one stored in tests/golden/, or stores it there."""

import json
import math
import os

from support.commands import ROOT, printed

_STORED_DIGITS = 6
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-6  # a nanosecond, in the report's milliseconds
_MAX_SHOWN = 60
_ABSENT = "(absent)"


def differences(stored, found, path="report"):
    """Yields a line for each value that differs."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for key in stored | found:
            yield from differences(
                stored.get(key, _ABSENT), found.get(key, _ABSENT), f"{path}.{key}"
            )
    elif isinstance(stored, list) and isinstance(found, list):
        for index in range(max(len(stored), len(found))):
            pair = [side[index] if index < len(side) else _ABSENT for side in (stored, found)]
            yield from differences(*pair, f"{path}[{index}]")
    elif not _agree(stored, found):
        yield f"{path}: was {stored!r:.400}, is {found!r:.400}"


def _agree(stored, found):
    types = {type(stored), type(found)}
    if float in types and types <= {int, float}:
        return math.isclose(stored, found, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return len(types) == 1 and stored == found


def _report(inputs, folder):
    """The report, with short floats and without the path of the folder that holds the inputs."""
    text = printed("report", "--format", "json", "--top", 5, *inputs).replace(f"{folder}/", "")
    return json.loads(text, parse_float=lambda digits: float(f"{float(digits):.{_STORED_DIGITS}g}"))


def _text(report):
    """JSON with a line for each member or row of each section, which keeps diffs short."""
    sections = []
    for name, section in report.items():
        if section and isinstance(section, list):
            body = "[\n  " + ",\n  ".join(map(json.dumps, section)) + "\n]"
        elif section and isinstance(section, dict):
            members = [f'"{key}": {json.dumps(value)}' for key, value in section.items()]
            body = "{\n  " + ",\n  ".join(members) + "\n}"
        else:
            body = json.dumps(section)
        sections.append(f'"{name}": {body}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


def assert_golden(name, inputs, folder):
    path = ROOT / "tests" / "golden" / f"{name}.json"
    found = _report(inputs, folder)
    stored = json.loads(path.read_text()) if path.exists() else _ABSENT
    lines = list(differences(stored, found))
    if lines and os.environ.get("REWRITE_GOLDEN"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_text(found))
    elif lines:
        headline = f"{len(lines)} values differ from {name}.json. If rightly, run `make golden`."
        raise AssertionError("\n".join([headline, *lines[:_MAX_SHOWN]]))
