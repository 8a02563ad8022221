"""A driver with a runtime_env and a setup hook of its own. It prints what its workers see."""

import json
import os
import sys

import ray

address, hook, *nodes = sys.argv[1:]


def set_up():
    os.environ["SET_UP"] = os.environ.get("SET_UP", "") + "once"


def fail():
    raise ValueError("the job's own hook fails")


@ray.remote(num_cpus=0)
class Probe:
    def look(self):
        import nvtx

        nvtx.mark("seen")
        names = ("SET_UP", "OWN", "OF_ACTOR")
        return [os.environ.get(name) for name in names] + [os.path.exists("data.txt")]


os.makedirs("code", exist_ok=True)
with open("code/data.txt", "w"), open("code/hooks.py", "w") as module:
    module.write("import os\ndef set_up(): os.environ['SET_UP'] = 'once'\n")
environment = {
    "env_vars": {"OWN": "1"},
    "working_dir": "code",
    "worker_process_setup_hook": {"function": set_up, "module": "hooks.set_up", "fails": fail}[
        hook
    ],
}
ray.init(address, runtime_env=environment)
own = {"env_vars": {"OF_ACTOR": "2", "PYTHONPATH": os.environ["PYTHONPATH"].split(":")[-1]}}
probes = [Probe.options(resources={node: 1}, runtime_env=own).remote() for node in nodes]
print("seen", json.dumps(ray.get([probe.look.remote() for probe in probes])))
