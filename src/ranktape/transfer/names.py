"""From the place that the user names to a run's path or URL."""

import re

from ranktape.runformat.naming import RUN_SUFFIX, is_url
from ranktape.util.errors import RanktapeError

_ALMOST_URL = re.compile(r"(s3a?|gs|gcs|az|abfs):/*|([a-z][a-z0-9+]+)://", re.I)


def refuse_misspelt_url(name: str) -> None:
    """Or it would be taken for a local folder, and the trace would seem to be safe."""
    if not is_url(name) and (found := _ALMOST_URL.match(name)):
        scheme = (found[1] or found[2]).lower()
        raise RanktapeError(f"no URL begins with {found[0]}. Write {scheme}://BUCKET/NAME.")


def named_within(place: str, name: str) -> str:
    """As with cp, a place that can only be a folder or a bucket gets the run under its own name."""
    stem = place.rstrip("/")
    is_bucket = is_url(place) and "/" not in stem.partition("://")[2]
    is_folder = stem != place or stem.rpartition("/")[2] in (".", "..")
    return f"{stem}/{name}" if is_bucket or (is_folder and not stem.endswith(RUN_SUFFIX)) else place
