"""Calls back once the job has imported a module, without importing it."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Optional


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
            complain(f"cannot follow {self._name}; the job goes on: {error!r}", error)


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


def complain(message: str, error: Exception) -> None:
    from .wrapping import raise_if_the_jobs

    raise_if_the_jobs(error)
    try:
        sys.stderr.write(f"ranktape: {message}\n")
    except Exception as failure:  # the job may have closed its stderr
        raise_if_the_jobs(failure)
