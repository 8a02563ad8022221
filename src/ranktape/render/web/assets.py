"""Makes a page one file: its styles, its scripts and its data are all inside it."""

import base64
import functools
import gzip
import json
import re
from pathlib import Path

import jinja2
from markupsafe import Markup

from ranktape.render.web.prose import pieces

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^(?:import|\}) [^;"]*"ranktape/([\w/.]+)";', re.MULTILINE)
_GZIP_LEVEL = 6  # 9 takes far longer, and saves under 1%


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"styles": _styles, "program": _program, "packed": packed}
    environment.filters["pieces"] = pieces
    return environment


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _styles(*names: str) -> Markup:
    return Markup(f"<style>{''.join(map(_read, names))}</style>")


def _program(entry: str) -> Markup:
    """The modules that `entry` needs, and the script that unpacks and starts them."""
    sources: dict[str, str] = {}
    pending = [entry]
    while pending:
        if (key := f"ranktape/{(name := pending.pop())}") not in sources:
            sources[key] = _read(name)
            pending += _IMPORT.findall(sources[key])
    return packed("program", [*sources.items()]) + Markup(f"<script>{_read('start.js')}</script>")


def packed(element_id: str, content: object) -> Markup:
    """For `unpack` in data.js. As Base64, no name from a trace can end the element."""
    plain = content if isinstance(content, bytes) else json.dumps(content, allow_nan=False).encode()
    text = base64.b64encode(gzip.compress(plain, _GZIP_LEVEL, mtime=0)).decode()
    return Markup('<script type="application/gzip" id="{}">{}</script>').format(element_id, text)
