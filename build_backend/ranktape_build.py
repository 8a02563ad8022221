"""The build backend: scikit-build-core, with plotly.js added to what it builds.

The library is taken from the first place that has it: the source tree (an sdist carries it), the
user's npm registry, or PyPI's `plotly` wheel, whose copy is three times as large.
"""

import contextlib
import hashlib
import http.client
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from scikit_build_core import build as scikit_build

_NPM_NAME, _NPM_VERSION = "plotly.js-cartesian-dist-min", "4.1.1"
_PYPI_REQUIREMENT = "plotly==7.3.0"
_SCRIPT_SHA256 = (
    "79542150855a52c567260e3137095dbe2b744e6d702a5cabe67da246942fba7a",  # npm's
    "4b29097454a18212a93c807946f475714bbc18c54cada8ae062589156330013f",  # PyPI's
)
_IN_WHEEL = "ranktape/render/web/vendor"
_IN_SOURCE = f"src/{_IN_WHEEL}"
_SCRIPT, _LICENSE = "plotly.min.js", "plotly.LICENSE"
_TIMEOUT_S = 20


class _Library(NamedTuple):
    script: bytes
    license: bytes

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / _SCRIPT).write_bytes(self.script)
        (folder / _LICENSE).write_bytes(self.license)


def _from_source_tree() -> _Library:
    return _Library(Path(_IN_SOURCE, _SCRIPT).read_bytes(), Path(_IN_SOURCE, _LICENSE).read_bytes())


def _npm_registry() -> str:
    if configured := os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY"):  # noqa: SIM112
        return configured
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = [shutil.which("npm") or "npm", "config", "get", "registry"]
        return subprocess.check_output(command, text=True, timeout=_TIMEOUT_S).strip()
    with contextlib.suppress(OSError):
        settings = Path(os.path.expanduser("~/.npmrc")).read_text(encoding="utf-8-sig")
        if found := re.findall(r"""^\s*registry\s*=\s*["']?([^\s"']+)""", settings, re.MULTILINE):
            return found[-1]
    return "https://registry.npmjs.org"


def _from_npm() -> _Library:
    url = f"{_npm_registry().rstrip('/')}/{_NPM_NAME}/-/{_NPM_NAME}-{_NPM_VERSION}.tgz"
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response:
        packed = io.BytesIO(response.read())
    with tarfile.open(fileobj=packed) as archive:
        names = ("package/plotly-cartesian.min.js", "package/LICENSE")
        return _Library(*(archive.extractfile(name).read() for name in names))


def _from_plotly_wheel() -> _Library:
    wheel = metadata.distribution("plotly")
    script = wheel.locate_file("plotly/package_data/plotly.min.js").read_bytes()
    return _Library(script, (wheel.read_text("licenses/LICENSE.txt") or "").encode())


def _find_library() -> _Library:
    problems = []
    places = {"source tree": _from_source_tree, "npm": _from_npm, "PyPI": _from_plotly_wheel}
    for place, read in places.items():
        try:
            library = read()
        except (
            *(OSError, EOFError, ImportError, KeyError, ValueError),
            *(http.client.HTTPException, tarfile.TarError),
        ) as error:
            problems.append(f"{place}: {error}")
            continue
        if hashlib.sha256(library.script).hexdigest() in _SCRIPT_SHA256:
            return library
        problems.append(f"{place}: its checksum is not the pinned one")
    sys.exit(
        f"ranktape: found no plotly.js for the report's charts ({'; '.join(problems)}). "
        f"Set npm_config_registry to a registry that has {_NPM_NAME} {_NPM_VERSION}, "
        f"or install {_PYPI_REQUIREMENT} where the build runs."
    )


def _library_requirements() -> list[str]:
    try:
        _find_library()
    except SystemExit:
        return [_PYPI_REQUIREMENT]
    return []


@contextlib.contextmanager
def _library_included(setting: str, destination: str) -> Iterator[None]:
    """Goes through a temporary folder, since the source tree may be read-only."""
    with tempfile.TemporaryDirectory() as folder:
        _find_library().write(Path(folder))
        os.environ[setting] = f"{folder}={destination}"
        try:
            yield
        finally:
            del os.environ[setting]


def get_requires_for_build_sdist(config_settings: Any = None) -> list[str]:
    return scikit_build.get_requires_for_build_sdist(config_settings) + _library_requirements()


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return scikit_build.get_requires_for_build_wheel(config_settings) + _library_requirements()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return scikit_build.get_requires_for_build_editable(config_settings) + _library_requirements()


def build_sdist(*arguments: Any, **options: Any) -> str:
    with _library_included("SKBUILD_SDIST_FORCE_INCLUDE", _IN_SOURCE):
        return scikit_build.build_sdist(*arguments, **options)


def build_wheel(*arguments: Any, **options: Any) -> str:
    with _library_included("SKBUILD_WHEEL_FORCE_INCLUDE", _IN_WHEEL):
        return scikit_build.build_wheel(*arguments, **options)


def build_editable(*arguments: Any, **options: Any) -> str:
    _find_library().write(Path(_IN_SOURCE))
    return scikit_build.build_editable(*arguments, **options)


prepare_metadata_for_build_wheel = scikit_build.prepare_metadata_for_build_wheel
prepare_metadata_for_build_editable = scikit_build.prepare_metadata_for_build_editable
