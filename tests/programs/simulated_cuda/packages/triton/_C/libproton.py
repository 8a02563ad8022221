import collections
import json
import types
from pathlib import Path

import device

sessions = {}


def start(name, _context, _data, _backend, _mode):
    client = sessions[name] = device.Profiler()
    if client.refusal:
        raise RuntimeError(f"Failed to execute cuptiSubscribe with error {client.refusal}")
    client.start()
    return 0


def finalize_all(_format):
    for name, client in sessions.items():
        counts = collections.Counter(kernel for kernel, _ in client.stop())
        client.close()
        leaves = [
            {"frame": {"name": kernel}, "metrics": {"count": count}, "children": []}
            for kernel, count in counts.items()
        ]
        root = {"frame": {"name": "ROOT"}, "metrics": {"count": 0}, "children": leaves}
        Path(f"{name}.hatchet").write_text(json.dumps([root, {}]))


def unused(*_arguments):
    raise NotImplementedError


proton = types.SimpleNamespace(
    start=start,
    finalize_all=finalize_all,
    **dict.fromkeys(("activate", "activate_all", "deactivate", "deactivate_all"), unused),
    finalize=unused,
)
