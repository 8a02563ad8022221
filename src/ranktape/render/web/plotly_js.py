"""The chart library. The build puts it in vendor/; see build_backend/."""

from pathlib import Path

from ranktape.util.errors import RanktapeError


def plotly_js() -> bytes:
    path = Path(__file__).with_name("vendor") / "plotly.min.js"
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise RanktapeError(
            f"the page's charts need {path}, which is missing. Install ranktape again with pip."
        ) from None
