"""The chart library, which comes in the `plotly` wheel."""

from importlib.util import find_spec
from pathlib import Path

from ranktape.util.errors import RanktapeError


def plotly_js() -> bytes:
    """The wheel's Python is slow to import, and is not needed."""
    found = find_spec("plotly")
    for folder in (found and found.submodule_search_locations) or ():
        if (path := Path(folder, "package_data", "plotly.min.js")).is_file():
            return path.read_bytes()
    raise RanktapeError("the page's charts need plotly. Run: pip install plotly")
