"""Object storage, by fsspec's URLs."""

import contextlib
import datetime
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranktape.runformat.naming import is_url, run_folder
from ranktape.util.errors import RanktapeError

Listing = dict[str, dict[str, Any]]

# botocore has one number of attempts for a busy server and for one that is down, which it would
# then try for minutes. `_pause_before_retry` tells the two apart.
_S3_TIMEOUT = {
    "connect_timeout": 5,
    "read_timeout": 30,
    "retries": {"mode": "standard", "total_max_attempts": 1},
}
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_ATTEMPTS_IF_BUSY, _ATTEMPTS_IF_UNREACHABLE = 10, 4
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 10
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}


class StorageError(RanktapeError):
    """The storage refused, or could not be reached."""


class Forbidden(StorageError):
    """The credentials lack the right."""


def shown(url: str) -> str:
    """Less any password and query, which may hold a key."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0] if is_url(url) else url


def run_url(url: str) -> str:
    folder, _, name = url.rstrip("/").rpartition("/")
    if folder.endswith(":/"):
        raise RanktapeError(f"{shown(url)} is only a bucket. Add a run's name after it.")
    return f"{folder}/{run_folder(name)}"


class Storage:
    def __init__(self, url: str, afresh: bool = False) -> None:
        """`afresh` looks for credentials again, since a back end may have settled for none."""
        import fsspec

        self.url, scheme = url, url.partition("://")[0]
        options: dict[str, Any] = {}
        anew = {"skip_instance_cache": True} if afresh else {}
        if _PACKAGES.get(scheme) == "s3fs":
            own = fsspec.config.conf.get(scheme, {}).get("config_kwargs", {})
            options = {"config_kwargs": _S3_TIMEOUT | own, "use_listings_cache": False}
        try:
            self.system, path = fsspec.url_to_fs(url, **options, **anew)
        except ImportError as error:
            remedy = f"Run `pip install {_PACKAGES[scheme]}`" if scheme in _PACKAGES else error
            raise RanktapeError(f"{shown(url)} needs another package. {remedy}.") from None
        except (ValueError, TypeError, OSError) as error:
            raise RanktapeError(f"cannot open {shown(url)}: {error}. Check the URL.") from None
        self.path: str = path.rstrip("/")
        if options:
            self.system.retries = 2
            with self.explained("open"):
                events = self.system.s3.meta.events
                events.register("needs-retry.s3", _pause_before_retry, unique_id=__name__)

    @contextlib.contextmanager
    def explained(self, verb: str, may_vanish: bool = False) -> Iterator[None]:
        """Each of fsspec's back ends has errors of its own."""
        try:
            yield
        except RanktapeError:
            raise
        except Exception as error:
            if may_vanish and isinstance(error, FileNotFoundError):
                raise
            cause = str(error).rstrip(".") or type(error).__name__
            remedy = "Check the URL, the endpoint and the credentials"
            if (status := _http_status(error)) in _TRANSIENT_STATUSES:
                remedy = f"The server kept answering {status}. Run this again later to resume"
            kind = Forbidden if isinstance(error, PermissionError) else StorageError
            raise kind(f"cannot {verb} {shown(self.url)}: {cause}. {remedy}.") from None

    def download(self, file: Path) -> None:
        with self.explained("read"):
            self.system.get_file(self.path, str(file))

    def list_below(self, path: str) -> Listing:
        with self.explained("list"):
            self.system.invalidate_cache()
            found: Listing = self.system.find(path, detail=True)
        return found


def _pause_before_retry(
    attempts: int, response: Any = None, caught_exception: Exception | None = None, **_: Any
) -> float | None:
    """botocore asks after each request. None ends the attempts; s3fs repeats what timed out."""
    if caught_exception is None:
        most = _ATTEMPTS_IF_BUSY if response[0].status_code in _TRANSIENT_STATUSES else 1
    else:
        most = 1 if "Timeout" in type(caught_exception).__name__ else _ATTEMPTS_IF_UNREACHABLE
    pause_s = min(_FIRST_PAUSE_S * 2.0 ** (attempts - 1), _LONGEST_PAUSE_S)
    return pause_s * random.uniform(0.5, 1) if attempts < most else None


def _http_status(error: Exception) -> int | None:
    """s3fs raises an OSError from botocore's error."""
    response = getattr(error.__cause__ or error, "response", None)
    facts = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    return facts.get("HTTPStatusCode")


def tag_of(facts: dict[str, Any]) -> str:
    version = facts.get("ETag") or facts.get("etag") or facts.get("generation")
    return f"{facts['size']}-{version}-{time_of(facts)}"


def time_of(facts: dict[str, Any]) -> float:
    for key in ("LastModified", "last_modified", "mtime", "created"):
        if isinstance(value := facts.get(key), datetime.datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return value
    return 0
