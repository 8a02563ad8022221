"""Starts the sampler, and waits for a framework. Every Python of the job pays: keep it small."""

import os

from .import_hooks import after_import, complain
from .registry import ADAPTERS, FRAMEWORKS, LAUNCHERS, PROFILERS
from .stacks import start_sampler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Optional

_is_loadable: "Optional[bool]" = None
_load_error: "Optional[str]" = None


def _can_load(library: str) -> bool:
    """The job's image may be too old for the recorder, or of another architecture. Said once."""
    global _is_loadable
    if _is_loadable is None:
        try:
            if _load_error:  # an old glibc crashes on a second try
                raise ImportError(_load_error)
            import ctypes

            ctypes.PyDLL(library)
            _is_loadable = True
        except (ImportError, OSError) as error:
            _is_loadable = False
            complain(f"cannot load the recorder; the job goes on without it: {error}", error)
    return _is_loadable


def install() -> None:
    global _load_error
    library = os.environ["RANKTAPE_RECORDER"]
    level = os.environ.get("RANKTAPE_PYTORCH", "operators")
    rate_hz = float(os.environ.get("RANKTAPE_PYTHON_HZ") or 0)
    try:
        sampler = start_sampler(library, rate_hz)
    except ImportError as error:  # a mere tool hears nothing of it
        sampler, _load_error = None, str(error)

    def attaching(adapter_name: str) -> "Callable[[Any], None]":
        def attach(module: "Any") -> None:
            if _can_load(library):
                from .recorder import Recorder

                adapter = __import__("frameworks." + adapter_name, globals(), None, ["attach"], 1)
                recorder = Recorder(library)
                if recorder.start():
                    adapter.attach(module, recorder, level)

        return attach

    def note_framework(_: "Any" = None) -> None:
        if sampler:
            sampler.note_framework()
        else:
            _can_load(library)  # says why not

    def share_cupti(module: "Any") -> None:
        if _can_load(library):
            from . import profiler, recorder

            getattr(profiler, PROFILERS[module.__name__])(module, recorder.Recorder(library))

    if os.environ.get("CUDA_INJECTION64_PATH") == library:
        for name in PROFILERS:
            after_import(name, share_cupti)
    if level != "none":
        for name, adapter_name in ADAPTERS.items():
            after_import(name, attaching(adapter_name))
    for name, adapter_name in LAUNCHERS.items():
        after_import(name, attaching(adapter_name))
    after_import(" ".join(FRAMEWORKS), note_framework)
    if rate_hz:
        note_framework()
