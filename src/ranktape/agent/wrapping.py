"""What keeps the agent's hooks from changing the job."""

import functools
import opcode
import os
import sys
import weakref
from typing import TYPE_CHECKING, Any, Callable, Dict, Set

from .registry import ADAPTERS, LAUNCHERS

if TYPE_CHECKING:  # it needs ctypes, which a Python may lack
    from .recorder import Recorder

FOLDER = os.path.dirname(__file__)  # as the frames' file names spell it

# Those whose native code the hooks call.
_LIBRARIES = ("builtins", "ctypes", "google", "jaxlib", "numpy", "struct", *ADAPTERS, *LAUNCHERS)


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Puts `wrapper` in the place of a function, where pickle and TorchScript look for that too."""
    original = getattr(owner, name)
    functools.update_wrapper(wrapper, original)
    setattr(owner, name, wrapper)
    home = sys.modules.get(getattr(original, "__module__", None) or "")
    if getattr(home, "__dict__", {}).get(name) is original:
        setattr(home, name, wrapper)
    operators = getattr(sys.modules.get("torch.jit._builtins"), "_builtin_table", None) or {}
    if id(original) in operators:
        operators[id(wrapper)] = operators[id(original)]


def hide_agent(error: BaseException) -> None:
    """Takes the agent's outermost frames off a traceback. A bare `raise` then adds none."""
    trace = error.__traceback__
    while (
        trace is not None and trace.tb_next and trace.tb_frame.f_code.co_filename.startswith(FOLDER)
    ):
        trace = trace.tb_next
    error.__traceback__ = trace


def forget_with(owner: object, table: Dict[int, Any]) -> Any:
    """A reference that drops `owner`'s id from the table when it dies. Keep it in that entry.

    Its callback is no Python code, in which an exception from a signal's handler would be dropped.
    """
    return weakref.ref(owner, functools.partial(table.pop, id(owner)))


def raise_if_the_jobs(error: BaseException) -> None:
    """Comes first wherever the agent catches: a signal's handler may run in any Python code."""
    if not isinstance(error, Exception):
        raise error
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        interrupted, trace = trace.tb_frame, trace.tb_next
        # A handler is known by its argument: the frame that it interrupted.
        for value in trace.tb_frame.f_locals.values():
            if any(it is interrupted for it in (value if type(value) is tuple else [value])):
                raise error
    # One that another thread has set, as a timeout does, comes from no `raise` and no library.
    operation = trace and opcode.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]]
    if operation != "RAISE_VARARGS" and type(error).__module__.partition(".")[0] not in _LIBRARIES:
        raise error


class Guard:
    """Runs an adapter's hooks. Those that fail leave one diagnostic for each subject."""

    def __init__(self, recorder: "Recorder", code: str, whose: str) -> None:
        """`whose` follows the subject in the diagnostic, as in "of lightning"."""
        self._recorder, self._code, self._whose = recorder, code, whose
        self._said: Set[str] = set()

    def call(
        self, subject: str, hook: Callable[..., Any], args: Any = (), kwargs: Any = None
    ) -> Any:
        try:
            return hook(*args, **(kwargs or {}))
        except Exception as error:
            raise_if_the_jobs(error)
            self.give_up(subject, repr(error))
            return None

    def give_up(self, subject: str, reason: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._recorder.diagnostic(self._code, f"{subject} {self._whose}: {reason}")
