"""The version of the code that made a stored result, found from the source itself."""

import functools
import hashlib
import os
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_SOURCE_SUFFIXES = (".py", ".sql", ".toml")


@functools.cache
def code_version(*packages: str) -> str:
    """A hash of these packages of ranktape, such as "model". It is the same on every machine."""
    digest = hashlib.sha256()
    for package in packages:
        for folder, subfolders, names in os.walk(_ROOT.joinpath(*package.split("."))):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            for name in sorted(name for name in names if name.endswith(_SOURCE_SUFFIXES)):
                with open(os.path.join(folder, name), "rb") as source:
                    digest.update(name.encode() + b"\0" + source.read())
    return digest.hexdigest()[:16]
