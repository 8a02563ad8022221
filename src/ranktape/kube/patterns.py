"""Turns a pattern for command lines into directives for the loader, which has POSIX regcomp."""

import re
import warnings

from ranktape.util.errors import RanktapeError

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?[:!]|\(\?|(?:[*+?]|\{[\d,]+\})\??|.", re.S)
_CLASSES = {r"\d": "0-9", r"\w": "[:alnum:]_", r"\s": "[:space:]"}
_OUTSIDE_CLASS = {r"\d": "[0-9]", r"\D": "[^0-9]", "(?:": "(", r"\t": "\t", r"\n": "\n"}
_AS_IN_GLIBC = {r"\b", r"\B", r"\w", r"\W", r"\s", r"\S"}


class _Unsupported(Exception):
    pass


def directives_for(pattern: str) -> list[str]:
    """`^(?!A)(?!B)REST`, the usual way to leave programs out, is "not ^A, not ^B, and ^REST"."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
        tokens, directives = _TOKEN.findall(pattern), []
        while tokens[:2] == ["^", "(?!"]:
            end = _closing(tokens)
            directives.append(f"-^({_posix(tokens[2:end])})")
            tokens = ["^", *tokens[end + 1 :]]
        return [*directives, "+" + _posix(tokens)]
    except (re.error, RecursionError, OverflowError) as error:
        cause = str(error)
    except _Unsupported as error:
        cause = f"{error} is not supported there"
    raise RanktapeError(
        f"cannot use the pattern {pattern!r}: {cause}. Give a regular expression whose only "
        "look-arounds are (?!...) straight after a leading ^."
    )


def _closing(tokens: list[str]) -> int:
    depth = 0
    for at, token in enumerate(tokens):
        depth += token.startswith("(") - (token == ")")
        if token == ")" and not depth:
            return at
    raise _Unsupported("(?!")


def _posix(tokens: list[str]) -> str:
    return "".join(map(_translated, tokens))


def _translated(token: str) -> str:
    if token in _OUTSIDE_CLASS:
        return _OUTSIDE_CLASS[token]
    if token.startswith("(?") or (re.fullmatch(r"\\\w", token) and token not in _AS_IN_GLIBC):
        raise _Unsupported(token)
    if token.startswith("[") and len(token) > 1:
        return _class(token)
    if token in (r"\<", r"\>", r"\`", r"\'"):  # anchors to glibc
        return token[1]
    # Whether a repeat is lazy cannot change whether the line matches.
    return token[0] + token[1:].removesuffix("?") if token[0] in "*+?{" else token


def _class(token: str) -> str:
    """POSIX has no escapes here: a dash stands for itself only at the end."""
    members, dash = "", ""
    for member in re.findall(r"\\.|.", token[1:-1], re.S):
        if member == r"\-":
            dash = "-"
        elif member in _CLASSES:
            members += _CLASSES[member]
        elif re.fullmatch(r"\\[\w\]^]", member):
            raise _Unsupported(f"{member} in brackets")
        else:
            members += member[-1]
    return f"[{members}{dash}]"
