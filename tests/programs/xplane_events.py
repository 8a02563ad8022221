"""Prints a file's events as JAX reads them: plane, start and length in ns, as JSON."""

import json
import sys

from jax.profiler import ProfileData

planes = list(ProfileData.from_file(sys.argv[1]).planes)
stated = {name: value for plane in planes for name, value in plane.stats}
events = [
    (plane.name, event.start_ns, event.duration_ns)
    for plane in planes
    for line in plane.lines
    for event in line.events
]
print(json.dumps({"origin_ns": int(stated.get("profile_start_time", 0)), "events": events}))
