"""Gives PyTorch's kernel names, dtypes, arguments and numbers the forms that our tables use."""

import json
import re
from typing import Any

from ranktape.importers.capture.facts import whole_number
from ranktape.runformat.identity import LARGEST_WORLD
from ranktape.util.kernel_names import short_name

__all__ = ["arguments", "dtypes", "short_name", "stated_number"]

_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "bool": "bool",
    "long int": "int64",
    "long": "int64",
    "int": "int32",
    "short int": "int16",
    "short": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short unsigned int": "uint16",
    "unsigned int": "uint32",
    "long unsigned int": "uint64",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}

_SCALAR = r"(?:True|False|0|-?[1-9][0-9]{0,18})"
_PLAIN = re.compile(rf"{_SCALAR}|\[(?:{_SCALAR}(?:, ?{_SCALAR})*)?\]")


def stated_number(value: Any, below: int = LARGEST_WORLD) -> int | None:
    """A trace may write a whole number as text, or with a decimal point."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return whole_number(value, below)


def dtypes(input_types: str) -> str | None:
    """Our dtypes, as JSON. An argument that is no tensor, such as `Scalar`, becomes null."""
    types = json.loads(input_types)
    if not isinstance(types, list):
        return None
    names = map(str, types)
    return json.dumps(
        [
            _DTYPES.get(name, name[5:].lower() if name.startswith("c10::") else None)
            for name in names
        ],
        separators=(",", ":"),
    )


def arguments(concrete_inputs: str) -> str | None:
    """Plain arguments, as JSON. PyTorch writes each as Python prints it, and a tensor as ""."""
    values = json.loads(concrete_inputs)
    if not isinstance(values, list):
        return None
    plain = (value if _PLAIN.fullmatch(value) else "null" for value in map(str, values))
    return "[" + ",".join(plain).lower().replace(" ", "") + "]"
