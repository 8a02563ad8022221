"""Puts the wrapper of module calls on all modules, or only on the classes of whole models."""

import weakref
from typing import Any, Callable, List

from ...recorder import Recorder
from ...wrapping import replace

_SETTLED_CALLS = 16  # of models: after so many with no new class, the loop's are taken to be known


class _OnClass:
    """Stands in a model's class, which cloudpickle may copy. The copy gets PyTorch's own method."""

    def __init__(self, module_class: Any, wrapper: Any) -> None:
        self._module_class, self._wrapper = module_class, wrapper

    def __get__(self, module: Any, owner: Any = None) -> Any:
        return self._wrapper.__get__(module, owner)

    def __reduce__(self) -> Any:
        return getattr, (self._module_class, "_call_impl")


class ModuleHook:
    """While inner modules are not recorded, they are spared the wrapper."""

    def __init__(self, module_class: Any, original: Any, wrapper: Any, recorder: Recorder) -> None:
        self._module_class, self._original, self._wrapper = module_class, original, wrapper
        self._on_class = _OnClass(module_class, wrapper)
        self._gate, self._coarse = recorder.gate(), recorder.coarse()
        self._awaits_range = recorder.awaits_range
        self._models: weakref.WeakSet[type] = weakref.WeakSet()
        self._calls = 0
        self._is_everywhere = True
        self._is_fixed = False

    def note_model(self, model_class: type) -> None:
        if model_class not in self._models:
            self._models.add(model_class)
            self._calls = 0

    def follow(self, is_wanted: bool) -> None:
        """At each call of a model, with whether inner modules are being recorded."""
        self._calls += 1
        if not self._is_everywhere:
            if is_wanted:
                self._restore()
        elif self._calls > _SETTLED_CALLS and not (
            self._is_fixed or is_wanted or self._awaits_range()
        ):
            self._narrow()

    def restore_if_wanted(self) -> None:
        if not self._is_everywhere and self._gate.value & 1 and not self._coarse.value:
            self._restore()

    def fix(self) -> None:
        """torch.compile guards on the method, so from its first use nothing may change."""
        self._is_fixed = True
        if not self._is_everywhere:
            self._restore()

    def _narrow(self) -> None:
        # Another tool may have wrapped the wrapper, and a class may have a method of its own.
        if self._module_class._call_impl is not self._wrapper:
            self._is_fixed = True
            return
        for model_class in list(self._models):
            if model_class._call_impl is self._wrapper:  # type: ignore[attr-defined]
                type.__setattr__(model_class, "_call_impl", self._on_class)
        self._module_class._call_impl = self._original
        self._is_everywhere = False

    def _restore(self) -> None:
        self._is_everywhere = True
        if self._module_class._call_impl is not self._original:
            self._is_fixed = True
            return
        self._module_class._call_impl = self._wrapper
        for model_class in list(self._models):
            if vars(model_class).get("_call_impl") is self._on_class:
                type.__delattr__(model_class, "_call_impl")


before_compiling: List[Callable[[], None]] = []


def follow_compiler(eval_frame: Any) -> None:
    """Every use of torch.compile or torch.export makes one of these contexts, before it traces."""

    def fix_hooks() -> None:
        for fix in before_compiling:
            fix()

    context = getattr(eval_frame, "OptimizeContext", None)
    if context is None:
        fix_hooks()
        return
    make = context.__init__

    def __init__(*args: Any, **kwargs: Any) -> None:
        fix_hooks()
        make(*args, **kwargs)

    replace(context, "__init__", __init__)
