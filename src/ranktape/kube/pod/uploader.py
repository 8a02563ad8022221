"""Copies the pod's parts to their output as they grow, in a child: the output may stall."""

import contextlib
import errno
import os
import time

from ranktape.kube import layout
from ranktape.kube.pod.disk_quota import DELIVERED_FILE
from ranktape.kube.pod.state import DELIVERY, TOLD_TO_END, is_all_written, last_delivery
from ranktape.record.collection import Say
from ranktape.runformat.files import write_json
from ranktape.transfer.copying import KeptCopier, copy_parts, whole_parts
from ranktape.transfer.folder_source import FolderSource
from ranktape.transfer.items import Target
from ranktape.transfer.storage import shown
from ranktape.transfer.targets import open_target
from ranktape.util.errors import RanktapeError

INTERVAL_S = 2.0

_URGENT_INTERVAL_S, _POLL_S = 0.2, 0.05
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS)


def deliver(output: str, say: Say) -> None:
    """Returns once all has been delivered after the job's end."""
    source, kept = FolderSource(lambda: [layout.RUN]), KeptCopier(output)
    target: Target | None = None
    while True:
        stage, was_over = _stage(), is_all_written()
        began_ns, before = time.time_ns(), last_delivery()
        try:
            target = target or open_target(output, afresh=True)
            mark_delivered(whole_parts(copy_parts(source, target)))
            kept.copy(source)
            now = {"delivered_ns": began_ns, "error": ""}
        except OSError as error:
            is_hopeless = was_over and error.errno in _REFUSALS
            now = before | {"error": _refusal(output, error), "is_hopeless": is_hopeless}
        except RanktapeError as error:
            now = before | {"error": str(error)}
            if not before.get("delivered_ns"):
                target = None  # its credentials may not have been ready when it was opened
        if bool(now["error"]) != bool(before.get("error")):
            say(f"{now['error']} Trying again." if now["error"] else "the output answers again.")
        with contextlib.suppress(OSError):
            write_json(DELIVERY, now)
        if now["error"] or before.get("error"):
            with contextlib.suppress(OSError):
                layout.TERMINATION_LOG.write_text(str(now["error"]))
        if was_over and not now["error"]:
            return
        is_urgent = TOLD_TO_END.exists() and not now["error"]
        deadline = time.monotonic() + (_URGENT_INTERVAL_S if is_urgent else INTERVAL_S)
        while time.monotonic() < deadline and _stage() == stage:
            time.sleep(_POLL_S)


def _stage() -> tuple[bool, bool]:
    return TOLD_TO_END.exists(), is_all_written()


def _refusal(output: str, error: OSError) -> str:
    place = shown(output).replace(f"{layout.OUTPUT}/", "the volume's ")
    said = f"cannot write {place}: {error.strerror or error}."
    if isinstance(error, PermissionError):
        said += (
            f" The sidecar is user {os.geteuid()}. Give new pods the annotation ranktape/user, "
            "with one who can write there, and `ranktape kube collect` these before they end."
        )
    return said


def mark_delivered(parts: list[str]) -> None:
    for part in layout.RUN.glob("parts/*"):
        if part.name in parts:
            with contextlib.suppress(OSError):
                (part / DELIVERED_FILE).touch()
