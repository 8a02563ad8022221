"""Has a running cluster's workers record, by a setup hook in the runtime_env of this job alone."""

import contextlib
import copy
import functools
import json
import os
import socket
import sys
from typing import Any, Dict

from ...import_hooks import after_import
from ...recorder import Recorder
from ...wrapping import Guard, replace
from . import setup_hook
from .setup_hook import HOOK_VARIABLE, NAMESPACE, SETTINGS_VARIABLE

_HOOK_FIELD = "worker_process_setup_hook"
_PASSED_ON = (
    *("RANKTAPE_", "NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"),
    *("CUBLAS_NVTX_LEVEL", "CUBLASLT_NVTX_LEVEL", "CUDNN_NVTX_LEVEL"),
)


def pass_recording_on(ray: Any, recorder: Recorder, guard: Guard) -> None:
    # A pod's processes have no such script. Its peers record through their own sidecars.
    if os.environ.get("RANKTAPE_COPIER"):
        _Driver(ray, recorder, guard).attach()

    def note_client(module: Any) -> None:
        _note_call(module.ClientBuilder, "connect", "it connects through Ray Client", recorder)

    def note_submission(module: Any) -> None:
        _note_call(module.JobSubmissionClient, "submit_job", "it was submitted as a job", recorder)

    after_import("ray.client_builder", lambda it: guard.call("Ray Client", note_client, (it,)))
    after_import(
        "ray.dashboard.modules.job.sdk", lambda it: guard.call("jobs", note_submission, (it,))
    )


def _note_call(owner: Any, name: str, detail: str, recorder: Recorder) -> None:
    original, is_said = getattr(owner, name), False

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_said
        if not is_said and "ranktape" not in str(kwargs.get("entrypoint")):
            is_said = True
            recorder.diagnostic("ray_driver_elsewhere", detail)
        return original(*args, **kwargs)

    replace(owner, name, call)


class _Driver:
    def __init__(self, ray: Any, recorder: Recorder, guard: Guard) -> None:
        self._ray, self._recorder, self._guard = ray, recorder, guard
        self._module = ray._private.worker
        self._upload = self._module.upload_worker_process_setup_hook_if_needed
        self._joins = False
        self._job = ""  # its ID, while it is connected

    def attach(self) -> None:
        module, guard = self._module, self._guard
        connect, disconnect = module.connect, module.disconnect

        def connecting(*args: Any, **kwargs: Any) -> Any:
            config = guard.call("the job's settings", self._config_for, (args, kwargs))
            self._joins = config is not None
            return connect(*args, **dict(kwargs, job_config=config) if self._joins else kwargs)

        def uploading(*args: Any, **kwargs: Any) -> Any:
            given = self._upload(*args, **kwargs)
            if not self._joins:
                return given
            job_id = sys._getframe(1).f_locals.get("job_id")  # as yet, only `connect` knows it
            return guard.call("the setup hook", self._hooked, (given, job_id)) or given

        def disconnecting(*args: Any, **kwargs: Any) -> Any:
            if self._job:
                guard.call("the nodes' problems", self._note_problems)
            return disconnect(*args, **kwargs)

        replace(module, "connect", connecting)
        replace(module, "disconnect", disconnecting)
        functools.update_wrapper(uploading, self._upload)
        module.upload_worker_process_setup_hook_if_needed = uploading

    def _config_for(self, args: Any, kwargs: Dict[str, Any]) -> Any:
        """A copy, since the job may use its own again. None where the workers inherit from us."""
        config = kwargs.get("job_config")
        if config is None or kwargs.get("mode") != self._ray.SCRIPT_MODE or args[0].is_head():
            return None
        given = config.runtime_env or {}
        variables = dict(given.get("env_vars") or {})
        # A worker's child may pass on the runtime_env that it was started with.
        if SETTINGS_VARIABLE in variables:
            setup_hook.restore_own_hook(json.loads(variables.pop(SETTINGS_VARIABLE)), variables)
        config = copy.copy(config)
        config.set_runtime_env({**given, "env_vars": variables})  # Ray skips an empty one
        return config

    def _hooked(self, given: Dict[str, Any], job_id: Any) -> Dict[str, Any]:
        variables = dict(given.get("env_vars") or {})
        job = job_id.hex()
        settings = {
            "job": job,
            "host": socket.gethostname(),
            "own_hook": variables.get(HOOK_VARIABLE),
            "variables": {k: v for k, v in os.environ.items() if k.startswith(_PASSED_ON)},
        }
        variables[HOOK_VARIABLE] = self._export_hook()
        # Ray expands $NAME in a variable's value.
        variables[SETTINGS_VARIABLE] = json.dumps(settings).replace("$", "\\u0024")
        self._job = job
        # This field only names the job's hook, and Ray refuses one that its variable contradicts.
        rest = {name: it for name, it in given.items() if name != _HOOK_FIELD}
        return {**rest, "env_vars": variables}

    def _export_hook(self) -> str:
        """As source, which runs on a node that has no ranktape."""
        with open(setup_hook.__file__) as file:
            hook: Any = functools.partial(exec, file.read(), {"__name__": setup_hook.RUN_NAME})
        hook.__name__ = setup_hook.RUN_NAME
        exported = self._upload({_HOOK_FIELD: hook}, self._module.global_worker)
        name: str = exported["env_vars"][HOOK_VARIABLE]
        return name

    def _note_problems(self) -> None:
        prefix, self._job = f"{self._job}:".encode(), ""
        gcs = self._module.global_worker.gcs_client
        with contextlib.suppress(self._ray.exceptions.RayError):  # the cluster may be gone
            keys = gcs.internal_kv_keys(prefix, NAMESPACE, timeout=1)
            hosts: Dict[str, Any] = {}
            for key in sorted(keys):
                _, host, problem = key.decode().split(":", 2)
                hosts.setdefault(problem, []).append(host)
            for problem, names in hosts.items():
                self._recorder.diagnostic("ray_node_unrecorded", f"{problem} ({', '.join(names)})")
            if keys:
                gcs.internal_kv_del(prefix, True, NAMESPACE, timeout=1)
