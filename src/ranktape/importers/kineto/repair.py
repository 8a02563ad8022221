"""Reads an event that Kineto wrote without escaping what is in its strings."""

import codecs
import contextlib
import json
import re
from typing import Any

_STRICT, _LENIENT = json.JSONDecoder(), json.JSONDecoder(strict=False)
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_NAME = re.compile(r'"name"\s*:\s*"(.*?)"\s*,\s*"(?:pid|tid|ts|dur|ph|cat|args)"\s*:', re.DOTALL)
_PLAIN_FIELD = re.compile(r'"([^"\\]+)"\s*:\s*(-?\d[\d.eE+-]*|"[^"\\]*"|\[[\d\s,]*\])\s*(?=[,}])')
_END_OF_EVENTS = re.compile(
    r'\}\s*+,?\s*+(\]\s*+(?:,\s*"(?:traceName|displayTimeUnit|baseTime\w+)"|\}\s*\Z))'
)


class Incomplete(Exception):
    """The text ends before the event does."""


def _as_json_escapes(error: UnicodeError) -> tuple[str, int]:
    """Like `backslashreplace`, but the backslash is itself escaped, as in a JSON string."""
    text, end = codecs.backslashreplace_errors(error)
    return str(text).replace("\\", "\\\\"), end


codecs.register_error("ranktape.json", _as_json_escapes)


def decode_text(raw: bytes) -> str:
    return raw.decode(errors="ranktape.json")


def as_json(event: Any) -> str:
    return json.dumps(event, ensure_ascii=False).encode(errors="ranktape.json").decode()


def decode_event(text: str, at: int) -> tuple[Any, int, bool]:
    """The event, or None if nothing can be made of it; its end; and whether it was repaired."""
    for decoder in (_STRICT, _LENIENT):
        try:
            return *decoder.raw_decode(text, at), decoder is _LENIENT
        except json.JSONDecodeError as error:
            if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
                raise Incomplete from None
        except (ValueError, RecursionError):
            break
    closing = _END_OF_EVENTS.search(text, at)
    end = closing.start(1) if closing else len(text)
    return _repaired(text[at:end]), end, True


def _repaired(text: str) -> dict[str, Any] | None:
    name = _NAME.search(text)
    if name:
        text = text[: name.start(1)] + text[name.end(1) :]
    try:
        event = _LENIENT.raw_decode(_ESCAPE.sub(_as_escape, text))[0]
    except (ValueError, RecursionError):
        fields, _, arguments = text.partition('"args"')
        event = {**_plain_fields(fields), "args": _plain_fields(arguments)}
    if not isinstance(event, dict) or "ph" not in event:
        return None
    return {**event, "name": _unescaped(name[1])} if name else event


def _as_escape(backslash: re.Match[str]) -> str:
    return backslash[0] if backslash[1] else "\\\\"


def _unescaped(name: str) -> str:
    try:
        return str(_LENIENT.decode(f'"{name}"'))
    except ValueError:
        return name  # written raw, so its backslashes are its own


def _plain_fields(text: str) -> dict[str, Any]:
    fields = {}
    for key, value in _PLAIN_FIELD.findall(text):
        with contextlib.suppress(ValueError):
            fields[key] = _LENIENT.decode(value)
    return fields
