"""Reads YAML as people save it, and finds the pods' templates in any kind of object."""

import contextlib
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from ranktape.kube.objects import Object
from ranktape.util.errors import RanktapeError
from ranktape.util.limits import text_of

LARGEST_MANIFEST = 16 << 20

_MAX_VALUES = 1_000_000  # a few aliases can stand for billions
_NO_BREAK_INDENT = re.compile(r"^ *+(?:[\w./-]*+:|-)?\xa0", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Loads YAML with dates and times left as text, as they are to Kubernetes."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Text that is pasted from a web page may be indented with no-break spaces."""
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value.startswith("\xa0") and not key.style:
                raise yaml.MarkedYAMLError(None, None, "a key is not indented", key.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


def _fraction(loader: _Loader, node: yaml.ScalarNode) -> float | str:
    return node.value if ":" in node.value else loader.construct_yaml_float(node)


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # Go reads y, n and 1e3 as a boolean and a number, where Python sees text.
    is_mistakable = text.lower() in ("y", "n") or (
        text[:1] in tuple("0123456789+-.") and _is_number(text)
    )
    style = "|" if "\n" in text else "'" if is_mistakable else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _is_number(text: str) -> bool:
    try:
        float(text.replace("0o", "0", 1))
    except ValueError:
        return False
    return True


for _kind in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _fraction)
_Dumper.add_representer(str, _text)


def read_objects(path: str) -> list[Object]:
    """`-` is stdin. JSON is read too."""
    try:
        with open(0 if path == "-" else Path(path), "rb", closefd=path != "-") as file:
            content = file.read(LARGEST_MANIFEST + 1)
        if len(content) > LARGEST_MANIFEST:
            raise ValueError(f"it is over {LARGEST_MANIFEST >> 20} MiB")
        objects = [it for it in _documents(text_of(content)) if it is not None]
        if not all(isinstance(it, dict) for it in objects):
            raise ValueError("it holds something other than objects")
        _count_values(objects)
    except (OSError, ValueError, yaml.YAMLError, RecursionError) as error:
        raise RanktapeError(
            f"cannot read {path}: {_cause(error)}. Give a YAML or JSON file."
        ) from None
    return objects


def _documents(text: str) -> list[Any]:
    """PyYAML cannot read all JSON: not its tabs, and not its surrogate pairs."""
    with contextlib.suppress(json.JSONDecodeError):
        return [json.loads(text)]
    return list(yaml.load_all(text, _Loader))


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"line {line} is not {error.encoding.upper()}. Save the file as UTF-8"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        has_tab = "'\\t'" in str(error.problem)
        problem = "YAML is indented with spaces, not tabs" if has_tab else error.problem
        if found := _NO_BREAK_INDENT.search(error.problem_mark.buffer or ""):
            line = found.string.count("\n", 0, found.end()) + 1
            problem = f"{problem}. Line {line} has a no-break space, where YAML needs a plain one"
        return f"line {error.problem_mark.line + 1}: {problem}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return getattr(error, "strerror", None) or str(error).partition("\n")[0]


def _count_values(objects: list[Object]) -> None:
    pending: list[Any] = list(objects)
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        value = pending.pop()
        pending += (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
    raise ValueError(f"it has over {_MAX_VALUES:,} values")


def write_objects(objects: list[Object]) -> None:
    yaml.dump_all(objects, sys.stdout, _Dumper, sort_keys=False, width=1 << 16)


def with_pods_changed(value: Any, change: Callable[[Object], Object]) -> Any:
    """A pod, or a template of one, is whatever has `spec.containers`."""
    if isinstance(value, list):
        return [with_pods_changed(it, change) for it in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("spec"), dict) and isinstance(value["spec"].get("containers"), list):
        return change(value)
    return {key: with_pods_changed(it, change) for key, it in value.items()}
