"""Records each compile of torch.compile, with its function and the reason for compiling again."""

import json
import os
import re
import sys
from typing import Any, Dict, List, Optional

from ...import_hooks import after_import
from ...recorder import Recorder, label
from ...wrapping import raise_if_the_jobs, replace

_STAGES = {"LAZY_BACKWARD": "backward", "CUDAGRAPH_RECORDING": "cudagraph"}
_MAX_CALLERS, _LONGEST_ARGUMENTS, _LONGEST_REASON = 16, 4000, 300
_MAX_REMEMBERED = 4096


def record_compiles(torch: Any, recorder: Recorder) -> None:
    """Wraps what runs the callbacks, since `torch._dynamo.reset()` removes a registered one."""
    labels = _Labels(os.path.dirname(torch.__file__) + os.sep)
    begun: List[int] = []

    def follow(module: Any) -> None:
        handler: Any = getattr(module, "CompilationCallbackHandler", None)
        if not (hasattr(handler, "run_start_callbacks") and hasattr(handler, "run_end_callbacks")):
            return
        run_start, run_end = handler.run_start_callbacks, handler.run_end_callbacks

        def start(*args: Any, **kwargs: Any) -> Any:
            try:
                begun.append(recorder.start_range(labels.of(args[1] if args[1:] else None)))
            except Exception as error:
                raise_if_the_jobs(error)
                recorder.diagnostic("pytorch_hook_failed", f"a compile: {error!r}")
            return run_start(*args, **kwargs)

        def end(*args: Any, **kwargs: Any) -> Any:
            if begun:
                recorder.end_range(begun.pop())
            return run_end(*args, **kwargs)

        replace(handler, "run_start_callbacks", start)
        replace(handler, "run_end_callbacks", end)

    after_import("torch._dynamo.callback", follow)


class _Labels:
    """Reads the compiler's own frame, since its metrics are written only when a compile ends."""

    def __init__(self, torch_folder: str) -> None:
        self._torch_folder = torch_folder
        self._functions: Dict[str, str] = {}  # by compile id, for the later stages

    def of(self, given: Any) -> bytes:
        stage = _STAGES.get(getattr(getattr(given, "callback_trigger", None), "name", ""))
        compiler: Dict[str, Any] = {}
        callers: List[str] = []
        frame: Any = sys._getframe(2)
        while frame is not None and len(callers) < _MAX_CALLERS:
            code = frame.f_code
            if code.co_filename.startswith(self._torch_folder):
                if code.co_name == "_compile" and not (compiler or stage):
                    compiler = frame.f_locals
            elif frame.f_globals.get("__package__") != __package__:
                callers.insert(0, _place(code, frame.f_lineno))
            frame = frame.f_back
        compile_id = str(getattr(given, "compile_id", None) or compiler.get("compile_id") or "")
        if "code" in compiler:
            if len(self._functions) == _MAX_REMEMBERED:
                self._functions.clear()
            self._functions[compile_id] = _place(compiler["code"], compiler["code"].co_firstlineno)
        return label(
            "compile",
            self._functions.get(compile_id, "torch.compile"),
            detail=compile_id,
            mode=stage or "forward",
            arguments=_as_json(_gist(compiler.get("recompile_reason")), callers),
        )


def _place(code: Any, line: int) -> str:
    return f"{getattr(code, 'co_qualname', code.co_name)} ({code.co_filename}:{line})"


def _gist(reason: Any) -> Optional[str]:
    """The failed guard, without the source that follows it, or a string that may be a secret."""
    if not isinstance(reason, str):
        return None
    guard = re.sub(r"^[\d!/]+: ", "", reason.partition("\n")[0]).partition("  # ")[0]
    return re.sub(r"""(==|!=| in) [^'"]{0,20}['"].*""", r"\1 ...", guard).strip()[:_LONGEST_REASON]


def _as_json(reason: Optional[str], callers: List[str]) -> str:
    text = json.dumps({"reason": reason, "callers": callers})
    return _as_json(reason, callers[1:]) if len(text) > _LONGEST_ARGUMENTS and callers else text
