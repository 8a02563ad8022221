"""copy_needed.py FROM TO: copies a virtual environment into the image, less what is never loaded.

Every node that runs a labelled pod pulls the image before the job can start.
"""

import compileall
import re
import shutil
import sys
import sysconfig
from pathlib import Path

_UNUSED = re.compile(
    r"""
    (numpy|pyarrow|fsspec)/(.*/)?(tests|include|includes|src)
    | numpy/(f2py|distutils)
    | .*\.(a|c|h|pxd|pxi|pyi|pyx)
    # Arrow's RPC and its own clients of object storage. ranktape uses fsspec's.
    | pyarrow/(libarrow_(python_)?|_)(flight|s3|gcs|azure).*\.so.*
    # Copies of NAME.so.VERSION, since a wheel cannot hold links.
    | pyarrow/libarrow_python\w*\.so(\.\d+\.\d+\.\d+)?
    # The descriptions of AWS's services, except for S3 and those that give credentials.
    | botocore/data/(?!(s3|sts|sso|sso-oidc|signin)$)[^./]+
    """,
    re.VERBOSE,
)
_UNUSED_IN_STDLIB = re.compile(r"/(idlelib|lib2to3|pydoc_data|site-packages|test|tkinter|turtle)")


def unused(folder: str, names: list[str]) -> list[str]:
    paths = {name: f"{folder}/{name}".partition("/site-packages/")[2] for name in names}
    return [name for name, path in paths.items() if _UNUSED.fullmatch(path)]


def main(source: str, target: str) -> None:
    shutil.copytree(source, target, symlinks=True, ignore=unused)
    # The base image has no bytecode, and a pod's root is read-only.
    compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2, rx=_UNUSED_IN_STDLIB)
    compileall.compile_dir(Path(target, "lib"), quiet=2)


if __name__ == "__main__":
    main(*sys.argv[1:])
