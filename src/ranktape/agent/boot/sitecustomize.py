"""Starts ranktape's agent in any Python that has this folder on its PYTHONPATH.

It then steps aside for the sitecustomize that the job would have run. Python 2 parses this file
too, and skips the agent.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]

# Where PYTHONPATH was unset, `PYTHONPATH=$PYTHONPATH:lib` would have put the current folder on the
# path, by an empty entry. It goes last, to hide nothing from a script that avoids such an entry.
_given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
_is_extended = _here in _given and set(_given) - {_here, _here + os.sep}
if _is_extended and os.environ.get("RANKTAPE_PYTHONPATH") == "unset":
    sys.path.append(os.path.abspath(""))

if sys.hexversion >= 0x03060000 and os.environ.get("RANKTAPE_RECORDER"):
    try:
        # By path and under a private name: the job's Python may lack ranktape, or have another.
        _agent = type(sys)("_ranktape_agent")
        # The README in that folder says why the path goes through it.
        _agent.__path__ = [os.path.join(_here, "importlib_bootstrap", os.pardir, os.pardir)]
        sys.modules[_agent.__name__] = _agent
        __import__("_ranktape_agent.startup").startup.install()
    except Exception as _error:
        sys.stderr.write("ranktape: the Python agent did not start: " + repr(_error) + "\n")

_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    # The import that is running this file fails unless the name is bound.
    sys.modules.setdefault("sitecustomize", _this)
