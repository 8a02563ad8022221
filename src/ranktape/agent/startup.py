"""Waits for a framework to be imported. Every Python of the job pays for this: keep it small."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Optional

# A Python that imports none of these is some tool of the job's, and gets no thread of ours.
_FRAMEWORKS = "torch tensorflow jax mxnet paddle cupy mpi4py nvtx"

# Besides PyTorch's, the profilers that use CUPTI, by the module that starts them.
_PROFILERS = {
    "triton.profiler.profile": "share_with_proton",
    "jax._src.profiler": "share_with_jax",
    "tensorflow.python.profiler.profiler_v2": "share_with_tensorflow",
}

_is_loadable: "Optional[bool]" = None


class _AfterImport:
    """A meta-path finder that finds nothing itself, and calls back once a module has run.

    Of several names, with spaces between, the first to be imported counts.
    """

    def __init__(self, name: str, callback: "Callable[[Any], None]") -> None:
        self._name = name
        self._names = name.split()
        self._callback = callback
        self._done = False

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Optional[ModuleSpec]":
        if name not in self._names or self._done:
            return None
        # Only the finders after this one: an earlier one may be a hook that is calling us.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self._imported)  # type: ignore[assignment]
                return spec
        return None

    def _imported(self, module: "Any") -> None:
        # It stays in sys.meta_path, which another thread may be walking.
        if self._done:
            return
        self._done = True
        try:
            self._callback(module)
        except Exception as error:
            _complain(f"cannot follow {self._name}; the job goes on: {error!r}", error)


class _Loader:
    def __init__(self, loader: "Any", imported: "Callable[[Any], None]") -> None:
        self._loader = loader
        self._imported = imported

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._imported(module)


def after_import(name: str, callback: "Callable[[Any], None]") -> None:
    loaded = [sys.modules[it] for it in name.split() if it in sys.modules]
    if loaded:
        callback(loaded[0])
    else:
        sys.meta_path.insert(0, _AfterImport(name, callback))


def _can_load(library: str) -> bool:
    """The job's image may be too old for the recorder, or of another architecture. Said once."""
    global _is_loadable
    if _is_loadable is None:
        try:
            import ctypes

            ctypes.PyDLL(library)
            _is_loadable = True
        except (ImportError, OSError) as error:
            _is_loadable = False
            _complain(f"cannot load the recorder; the job goes on without it: {error}", error)
    return _is_loadable


def _complain(message: str, error: Exception) -> None:
    from .wrapping import raise_if_the_jobs

    raise_if_the_jobs(error)
    try:
        sys.stderr.write(f"ranktape: {message}\n")
    except Exception as failure:  # the job may have closed its stderr
        raise_if_the_jobs(failure)


def install() -> None:
    library = os.environ["RANKTAPE_RECORDER"]
    level = os.environ.get("RANKTAPE_PYTORCH", "operators")
    rate_hz = float(os.environ.get("RANKTAPE_PYTHON_HZ") or 0)

    def attach(torch: "Any") -> None:
        if _can_load(library):
            from . import pytorch

            pytorch.attach(torch, library, with_operators=level == "operators")

    def attach_tensorflow(module: "Any") -> None:
        if _can_load(library):
            from . import tensorflow

            tensorflow.attach(module, library)

    def sample(_: "Any" = None) -> None:
        if _can_load(library):
            from . import stacks

            stacks.sample_stacks(library, rate_hz)

    def share_cupti(module: "Any") -> None:
        if _can_load(library):
            from . import profiler, recorder

            getattr(profiler, _PROFILERS[module.__name__])(module, recorder.Recorder(library))

    if os.environ.get("CUDA_INJECTION64_PATH") == library:
        for name in _PROFILERS:
            after_import(name, share_cupti)
    if level != "none":
        after_import("torch", attach)
        after_import("tensorflow", attach_tensorflow)
    if rate_hz:
        sample()
    else:
        after_import(_FRAMEWORKS, sample)
