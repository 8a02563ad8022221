"""Tells the user's frames of a Python stack from those of libraries."""

import re
from collections.abc import Sequence

_FRAME = re.compile(r"(?P<function>.*?) \((?P<file>.*):(?P<line>\w+)\)")
_INSTALLED = re.compile(
    r"(site|dist)-packages/|/lib(64)?/python[\d.]+/|/torchinductor_|/bin/[\w-]+$|/ranktape/agent/"
)
# These are libraries wherever they lie, as on a PYTHONPATH or in an editable install.
_FRAMEWORK = re.compile(
    r"(?P<root>.*?)/(torch|torchdata|transformers|accelerate|(pytorch_)?lightning|deepspeed|"
    r"huggingface_hub|tensorflow|keras|jax|numpy)/"
)
_PACKAGE = re.compile(r".*/(site|dist)-packages/(?P<name>[^/]+)")
# These start a process, and then run other code or wait for it.
_LAUNCHERS = ("ray", "submitit", "mpi4py", "ipykernel", "ipykernel_launcher.py", "debugpy")
_WORKER = "_worker_loop ("
# A plain function or generator that gives batches leaves no range, and is known by its name.
_LOADER = re.compile(r"^\S*(load|batch|data|fetch|collate|__next__|__getitem__)\S* \(", re.I)
_NO_LOADER = re.compile(r"^\S*(upload|offload|train|callback|\bon_|metadata|log|save)\S* \(", re.I)

Function = tuple[str, str]  # a name and a file


def user_frames(frames: Sequence[str]) -> list[str]:
    """The frames that are in no library, outermost first."""
    # A loader's worker still has the frames from which it was forked.
    first = next((place for place, frame in enumerate(frames) if frame.startswith(_WORKER)), 0)
    files = [function_of(frame)[1] for frame in frames]
    script = next((file for file in files if file and not _INSTALLED.search(file)), "")
    folder = script.rpartition("/")[0]
    roots = {match["root"] + "/" for file in files if (match := _FRAMEWORK.match(file))}
    roots = {root for root in roots if not script.startswith(root)}

    def is_users(file: str) -> bool:
        if not file or _INSTALLED.search(file) or file.startswith("<frozen"):
            return False
        if file.startswith("<"):  # generated code, unless the job is `python -c`
            return file == script
        is_library = _FRAMEWORK.match(file) or file.startswith(tuple(roots))
        return not is_library or file.rpartition("/")[0] == folder

    own = [is_users(file) for file in files]
    if not any(own) and (package := _installed_job(frames, files)):
        own = [f"{file}/".startswith(f"{package}/") for file in files]
    return [frames[place] for place in range(first, len(frames)) if own[place]]


def _installed_job(frames: Sequence[str], files: list[str]) -> str | None:
    """The installed package in which a main thread began, as by `python -m` or a command."""
    if not any(frame.startswith("<module>") for frame in frames[:3]):  # runpy has two frames
        return None
    entry = next(filter(None, map(_PACKAGE.match, files)), None)
    if not entry or entry["name"] in _LAUNCHERS or _FRAMEWORK.fullmatch(f"{entry[0]}/"):
        return None
    return entry[0]


def user_frame(frames: Sequence[str]) -> str | None:
    """The innermost frame that is in no library, as "tokenize (train.py:31)"."""
    own = user_frames(frames)
    return without_folders(own[-1]) if own else None


def without_folders(frame: str) -> str:
    if match := _FRAME.fullmatch(frame):
        return f"{match['function']} ({match['file'].rpartition('/')[2]}:{match['line']})"
    return frame


def same_function(one: str | None, other: str | None) -> bool:
    """A script's top level does unrelated things on each line."""
    if not one or not other or one.startswith("<module>"):
        return bool(one) and one == other
    return function_of(one) == function_of(other)


def function_of(frame: str) -> Function:
    match = _FRAME.fullmatch(frame)
    return (match["function"], match["file"]) if match else (frame, "")


def is_loader(where: str | None) -> bool:
    return bool(where and _LOADER.match(where) and not _NO_LOADER.match(where))
