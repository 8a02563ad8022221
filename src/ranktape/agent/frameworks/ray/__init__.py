"""Ray. Any process may turn out to be a driver or a worker, so each gets the hooks of both."""

from typing import Any

from ...recorder import Recorder
from ...wrapping import Guard
from . import driver, worker


def attach(ray: Any, recorder: Recorder, _level: str) -> None:
    if not hasattr(ray, "remote"):  # a module of the job's own
        return
    guard = Guard(recorder, "ray_hook_failed", f"on Ray {getattr(ray, '__version__', '')}")
    guard.call("the driver", driver.pass_recording_on, (ray, recorder, guard))
    guard.call("calls", worker.follow_calls, (ray, recorder, guard))
    worker.leave_after_the_job(recorder)
