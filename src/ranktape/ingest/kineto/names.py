"""Gives PyTorch's names for kernels and dtypes the forms that our tables use."""

import json

from ranktape.ingest.kernel_names import short_name

__all__ = ["dtypes", "short_name"]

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


def dtypes(input_types: str) -> str | None:
    """JSON to JSON. An argument that is no tensor, such as `Scalar`, becomes null."""
    types = json.loads(input_types)
    if not isinstance(types, list):
        return None
    names = (str(it) for it in types)
    return json.dumps(
        [_DTYPES.get(it, it[5:].lower() if it.startswith("c10::") else None) for it in names],
        separators=(",", ":"),
    )
