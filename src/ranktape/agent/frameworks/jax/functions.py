"""Follows the calls of jitted functions, and learns which of them take a gradient."""

import functools
import sys
import types
from typing import Any, Dict, Tuple

from ...wrapping import forget_with, hide_agent, replace
from .dispatches import Dispatches, Function

_MARK = "_ranktape_function"  # on a function's stages, from its trace to its executable


class Jitted:
    """Stands in for what `jax.jit` returns, which is native code that cannot be hooked."""

    __slots__ = ("__weakref__", "_dispatches", "_function", "_jitted")
    _dispatches: Dispatches
    _function: Function
    _jitted: Any

    def __init__(self, jitted: Any, function: Function, dispatches: Dispatches) -> None:
        for name, value in (
            ("_jitted", jitted),
            ("_function", function),
            ("_dispatches", dispatches),
        ):
            object.__setattr__(self, name, value)

    def __call__(*args: Any, **kwargs: Any) -> Any:  # the function may have a keyword `self`
        self = args[0]
        try:
            return self._dispatches.run(self._function, self._jitted, args[1:], kwargs)
        except BaseException as error:
            hide_agent(error)
            raise

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN:
            return object.__getattribute__(self, name)
        return getattr(self._jitted, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._jitted, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._jitted, name)

    def __dir__(self) -> Any:
        return dir(self._jitted)

    def __repr__(self) -> str:
        return repr(self._jitted)

    def __reduce_ex__(self, _protocol: Any) -> Any:
        """A pickle must load where there is no ranktape."""
        return sys.modules["operator"].getitem, ((self._jitted,), 0)

    def lower(*args: Any, **kwargs: Any) -> Any:
        return _stage(args[0], "lower", args[1:], kwargs)

    def trace(*args: Any, **kwargs: Any) -> Any:
        return _stage(args[0], "trace", args[1:], kwargs)


_OWN = frozenset((*Jitted.__slots__, "__call__", "__get__", "__reduce_ex__", "lower", "trace"))


def _stage(jitted: Jitted, name: str, args: Any, kwargs: Any) -> Any:
    stage = jitted._dispatches.trace(jitted._function, getattr(jitted._jitted, name), args, kwargs)
    getattr(stage, "__dict__", {})[_MARK] = jitted._function
    return stage


def follow_jit(dispatches: Dispatches) -> None:
    differentiation = sys.modules["jax._src.interpreters.ad"]
    pjit, stages = sys.modules["jax._src.pjit"], sys.modules["jax._src.stages"]
    linearize, make_jit = differentiation.linearize, pjit.make_jit
    known: Dict[int, Tuple[Any, Function]] = {}  # a loop may jit one function in each step

    def noting_gradient(*args: Any, **kwargs: Any) -> Any:
        dispatches.note_gradient()
        return linearize(*args, **kwargs)

    def recorded(function: Any, *args: Any, **kwargs: Any) -> Any:
        jitted = make_jit(function, *args, **kwargs)
        if getattr(function, "_apply_primitive", False):  # one operator outside `jit`
            return jitted
        if id(function) not in known:
            is_weak = type(function).__weakrefoffset__
            entry = is_weak and forget_with(function, known), _described(function, jitted)
            if not is_weak:
                return Jitted(jitted, entry[1], dispatches)
            known[id(function)] = entry
        return Jitted(jitted, known[id(function)][1], dispatches)

    replace(differentiation, "linearize", noting_gradient)
    replace(pjit, "make_jit", recorded)
    _follow_stage(stages.Traced, "lower", dispatches)
    _follow_stage(stages.Lowered, "compile", dispatches)
    _follow_stage(stages.Compiled, "__call__", dispatches)


def _follow_stage(owner: Any, method: str, dispatches: Dispatches) -> None:
    """For a function that is compiled ahead of time."""
    original = getattr(owner, method)

    def recorded(*args: Any, **kwargs: Any) -> Any:
        function = getattr(args[0], _MARK, None)
        if function is None:
            return original(*args, **kwargs)
        if method == "__call__":
            return dispatches.run(function, original, args, kwargs)
        stage = dispatches.trace(function, original, args, kwargs)
        getattr(stage, "__dict__", {})[_MARK] = function
        return stage

    replace(owner, method, recorded)


def _described(function: Any, jitted: Any) -> Function:
    for _ in range(16):  # a wrapper may name itself
        is_partial = isinstance(function, functools.partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", function)
    jit_name = str(getattr(jitted, "__name__", "jit"))
    name, code = (
        getattr(function, "__name__", None) or jit_name,
        getattr(function, "__code__", None),
    )
    if not isinstance(code, types.CodeType):
        return Function(name, name, jit_name)
    if code.co_filename.endswith("/jax/_src/pmap.py"):
        name = "pmap"
    return Function(name, f"{name} ({code.co_filename}:{code.co_firstlineno})", jit_name)
