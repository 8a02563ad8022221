"""What can keep Ray's workers from being recorded."""

from ranktape.diagnostics.explanation import Explanation

RAY = {
    "ray_node_unrecorded": Explanation(
        "warning",
        "Ray's workers on some nodes ran unrecorded",
        "Install ranktape in the Python of every node, and give -o a folder that all of them can "
        "write at the same path. On KubeRay, label the cluster's pods instead.",
    ),
    "ray_driver_elsewhere": Explanation(
        "error",
        "Ray's workers were not recorded, since the job's driver runs on the cluster",
        "Run ranktape there: `ray job submit -- ranktape profile -o /shared/run python train.py`.",
    ),
    "ray_hook_failed": Explanation(
        "warning",
        "This version of Ray could not be followed in full",
        "If workers are missing, start each node under `ranktape env`. Finished ones may show as "
        "killed.",
    ),
}
