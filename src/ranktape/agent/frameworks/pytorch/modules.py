"""Records every call of an nn.Module under its path in the model."""

from typing import Any, Callable, Dict, List

from ... import stacks
from ...memory_use import memory_use
from ...recorder import Recorder, label
from ...wrapping import forget_with, raise_if_the_jobs, replace
from .module_hook import ModuleHook, before_compiling
from .phases import compiling_test


class _KnownModule:
    __slots__ = ("evaluation", "is_model", "no_grad", "reference", "was_trained", "with_grad")

    def __init__(self, path: str, class_name: str, reference: Any) -> None:
        self.with_grad = label("module", path, detail=class_name)
        self.no_grad = label("module", path, detail=class_name, mode="no_grad")
        self.evaluation = label("module", path, detail=class_name, mode="evaluation")
        self.was_trained = False
        self.is_model = False  # called by the loop itself, or all that a wrapper such as DDP holds
        self.reference = reference


class _Registry:
    """Keeps names apart from the modules, so that copying or pickling a model is unchanged."""

    def __init__(self) -> None:
        self.known: Dict[int, _KnownModule] = {}
        self._unnamed = _KnownModule("Module", "", None)
        self.followers: List[Callable[[List[Any]], None]] = []  # are told of new modules

    def modules(self) -> List[Any]:
        alive = (known.reference() for known in list(self.known.values()))
        return [module for module in alive if module is not None]

    def add_tree(self, root: Any, note_model: Callable[[type], None]) -> _KnownModule:
        """A module first seen is a root, and names those below it."""
        try:
            pending, added = [(type(root).__name__, root)], []
            while pending:
                path, module = pending.pop()
                if module is None or id(module) in self.known:
                    continue
                self._add(path, module)
                added.append(module)
                children = [(f"{path}.{name}", child) for name, child in module._modules.items()]
                pending.extend(reversed(children))
            for model in (root, root._modules.get("module")):
                if model is not None:
                    self.known[id(model)].is_model = True
                    note_model(type(model))
            for follow in self.followers:
                follow(added)
        except Exception as error:  # a half-built module: the call itself will say what is wrong
            raise_if_the_jobs(error)
        return self.known.get(id(root), self._unnamed)

    def _add(self, path: str, module: Any) -> None:
        reference = forget_with(module, self.known)
        self.known[id(module)] = _KnownModule(path, type(module).__name__, reference)


registry = _Registry()


def record_modules(torch: Any, recorder: Recorder) -> None:
    """Wraps the call itself, since global module hooks break torch.compile's graphs."""
    module_class = torch.nn.Module
    call = module_class._call_impl
    memory = memory_use(recorder)
    find = registry.known.get
    push, pop = recorder.timed(recorder.push_module), recorder.timed(recorder.pop_module)
    gate, coarse = recorder.gate(), recorder.coarse()
    is_compiling, is_grad_enabled = compiling_test(torch), torch.is_grad_enabled

    def _call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return call(self, *args, **kwargs)
        # Outside a window too, or a window that opens inside a model would find no root.
        known = find(id(self)) or registry.add_tree(self, hook.note_model)
        is_open = gate.value & 1
        is_detailed = is_open and not coarse.value
        if known.is_model:
            hook.follow(is_detailed)
            # That phase lasts until the backward pass, and so has the loss.
            if memory.phase in ("other", "optimizer"):
                memory.enter("forward")
        if not (is_open if known.is_model else is_detailed):
            return call(self, *args, **kwargs)
        if is_grad_enabled():
            known.was_trained = True
            push(known.with_grad)
        elif known.was_trained and not getattr(self, "training", True):
            push(known.evaluation)
        else:
            push(known.no_grad)
        try:
            return call(self, *args, **kwargs)
        finally:
            pop()

    hook = ModuleHook(module_class, call, _call_impl, recorder)
    if module_class.__call__ is call:  # before PyTorch 2.1
        module_class.__call__ = _call_impl
        hook.fix()
    replace(module_class, "_call_impl", _call_impl)
    before_compiling.append(hook.fix)
    stacks.followers.append(hook.restore_if_wanted)
