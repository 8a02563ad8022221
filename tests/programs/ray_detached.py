"""`make` leaves a detached actor and its runtime_env behind, and `use` is a later job with both."""

import json
import sys
import time
from pathlib import Path

import ray


def mark(name):
    import nvtx

    nvtx.mark(name)
    return name


@ray.remote(num_cpus=0)
class Kept:
    def mark(self, name):
        return mark(name)


ray.init(sys.argv[1], namespace="kept")
if sys.argv[2] == "make":
    actor = Kept.options(name="kept", lifetime="detached", resources={sys.argv[3]: 1}).remote()
    ray.get(actor.mark.remote("own job"))
    Path("copied.json").write_text(json.dumps(ray.get_runtime_context().runtime_env))
else:
    actor, copied = ray.get_actor("kept"), json.loads(Path("copied.json").read_text())
    print(ray.get(actor.mark.remote("later job")))
    ray.kill(actor)
    time.sleep(1)  # Ray deletes the first job's functions once its last actor has gone
    print(ray.get(ray.remote(mark).options(runtime_env=copied).remote("copied settings")))
