"""The sidecar: windows, metrics, conversion and delivery, until the kubelet ends it."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from ranktape.kube.pod.converter import Converter
from ranktape.kube.pod.disk_quota import DiskQuota
from ranktape.kube.pod.pod_info import PodInfo, read_pod_info
from ranktape.kube.pod.session import PodSession, refusals
from ranktape.kube.pod.state import (
    COLLECTED,
    FAILURE,
    OVER,
    TOLD_TO_END,
    VISITORS,
    State,
    last_delivery,
)
from ranktape.kube.pod.uploader import deliver
from ranktape.kube.pod.watchdog import ENDING, keep_running, reap
from ranktape.kube.settings import ReadFlags
from ranktape.record.collection import Say
from ranktape.record.forked_call import Background
from ranktape.record.housekeeper import WAKE_SIGNAL
from ranktape.runformat.files import is_held
from ranktape.transfer.storage import shown

_TICK_S = 0.1
_RESTART_S = 10


def run_sidecar(read_flags: ReadFlags, say: Say) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {*ENDING, WAKE_SIGNAL})
    os.umask(0)  # the job may be any user
    if FAILURE.exists():
        say(FAILURE.read_text())
        signal.sigwait(ENDING)  # the kubelet starts the job only while the sidecar runs
    else:
        keep_running(lambda: _serve(read_pod_info(read_flags), say), OVER.exists, say)


def _serve(pod: PodInfo, say: Say) -> None:
    OVER.unlink(missing_ok=True)
    TOLD_TO_END.unlink(missing_ok=True)
    session, converter = PodSession(pod, say), Converter(DiskQuota(pod.config.size_bytes))
    output = State.load().output
    verb = "monitoring" if pod.config.monitors else "recording"
    say(f"{verb} for {shown(output) or '`ranktape kube collect`'}")
    if reasons := refusals():
        say(f"the recorder cannot load, and the job runs without it. {reasons}")
    upload, restart_at = None, 0.0
    while True:
        if output and (not upload or upload.is_done()) and time.monotonic() > restart_at:
            upload, restart_at = _start_uploader(output, say), time.monotonic() + _RESTART_S
        session.tick()
        converter.tick(session.growth_bytes)
        reap()
        if signal.sigtimedwait(ENDING, _TICK_S):
            break
    # The kubelet ends a sidecar after the job, and kills it when the grace period is over.
    TOLD_TO_END.touch()
    converter.call_off()
    session.finish()
    OVER.touch()
    if output:
        if not upload or upload.is_done():
            upload = _start_uploader(output, say)
        # A volume that refuses will go on refusing, and the pod holds its GPUs meanwhile.
        _wait_while(lambda: not upload.is_done() and not last_delivery().get("is_hopeless"))
    linger_until = time.monotonic() + pod.config.linger_s
    _wait_while(
        lambda: _has_visitor() or (time.monotonic() < linger_until and not COLLECTED.exists())
    )


def _start_uploader(output: str, say: Say) -> Background:
    def work() -> None:
        os.umask(0o002)
        deliver(output, say)

    return Background(work, keep_stderr=True)


def _wait_while(condition: Callable[[], bool]) -> None:
    while condition():
        time.sleep(_TICK_S / 2)


def _has_visitor() -> bool:
    for lock in VISITORS.glob("[!.]*"):
        with contextlib.suppress(OSError):
            if is_held(lock):
                return True
    return False
