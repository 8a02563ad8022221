"""From a run's path or URL to the target that writes it."""

from pathlib import Path

from ranktape.runformat.naming import is_url
from ranktape.transfer.bucket import BucketTarget
from ranktape.transfer.folder_target import FolderTarget
from ranktape.transfer.items import Target
from ranktape.transfer.storage import Storage


def open_target(run: str, afresh: bool = False) -> Target:
    return BucketTarget(Storage(run, afresh)) if is_url(run) else FolderTarget(Path(run))
