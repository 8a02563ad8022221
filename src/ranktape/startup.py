"""The first thing that the command does: it sets its own Python apart from the job's.

The variables that it was given are the job's. Its PYTHONPATH may hold packages for another Python,
and its folder a `numpy.py`. native/launcher/launcher.c has already set some of them aside.
"""

import os
import sys
import warnings
from importlib.machinery import PathFinder

_SAVED = "RANKTAPE_SAVED_"
_LARGE_LIBRARIES = ("duckdb", "numpy", "pyarrow")
_DEBUG_SWITCHES = ("PYTHONWARNINGS", "PYTHONDEVMODE", "PYTHONINSPECT", "PYTHONVERBOSE")

# What the Pythons that ranktape starts for itself get in place of the job's. Empty means unset.
helper_variables: dict[str, str] = {}
# Of SIGPIPE and SIGXFSZ, those that were ignored before Python began. None without the launcher.
ignored_signals: set[int] | None = None


def set_apart_from_job() -> None:
    _take_launchers_notes()
    _shorten_import_path()
    helper_variables.update(dict.fromkeys(_DEBUG_SWITCHES, ""), PYTHONSAFEPATH="1")
    if os.environ.get("PYTHONWARNINGS") or os.environ.get("PYTHONDEVMODE"):
        warnings.simplefilter("ignore")


def _take_launchers_notes() -> None:
    global ignored_signals
    if (noted := os.environ.pop("RANKTAPE_IGNORED_SIGNALS", None)) is not None:
        ignored_signals = {int(it) for it in noted.split() if it.isdecimal()}
    for saved in [it for it in os.environ if it.startswith(_SAVED)]:
        name = saved.removeprefix(_SAVED)
        os.environ[name], helper_variables[name] = os.environ.pop(saved), ""


def _shorten_import_path() -> None:
    """The job's folders stay only if ranktape was installed through them, and then come last."""
    given = os.environ.get("PYTHONPATH")
    entries = given.split(os.pathsep) if given else []
    of_job = [os.path.normpath(os.path.join(_current_folder(), entry)) for entry in entries]
    # Python lists a folder once, so one that PYTHONPATH repeats may still be this Python's own.
    prefixes = tuple(os.path.join(it, "lib") for it in (sys.prefix, sys.base_prefix))
    foreign = {it for it in of_job if not it.startswith(prefixes)}
    # The first entry is the script's folder, or with `python -m` the current one.
    has_first = not sys.flags.safe_path and bool(_current_folder())
    own = [it for it in sys.path[has_first:] if it not in foreign]
    has_libraries = all(
        PathFinder.find_spec(large_library, own) for large_library in _LARGE_LIBRARIES
    )
    home = os.path.dirname(os.path.dirname(__file__))
    needed = [it for it in of_job if it == home or not has_libraries]
    sys.path[:] = own + needed
    helper_variables["PYTHONPATH"] = os.pathsep.join(needed)


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return ""
