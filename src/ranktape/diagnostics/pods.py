"""What can go wrong in a Kubernetes pod."""

from ranktape.diagnostics.explanation import Explanation

PODS = {
    "pod_cannot_record": Explanation(
        "error",
        "A pod ran without the recorder",
        "The image needs glibc 2.17 or later. On a node whose disk is Btrfs or ZFS, set the "
        "annotation ranktape/medium to Memory.",
    ),
    "pod_gpus_unknown": Explanation(
        "warning",
        "A pod's GPUs were not sampled, since they cannot be told from other jobs'",
        "A privileged container sees all of its node's GPUs. Run it without `privileged`.",
    ),
    "pod_gpus_unreachable": Explanation(
        "warning",
        "A pod's GPUs were not sampled, since they could not be reached",
        "The container needs an NVIDIA GPU, and the pod needs --gpu-metrics-devices in "
        "ranktape/flags when it is made.",
    ),
    "pod_out_of_memory": Explanation(
        "warning",
        "Kubernetes killed a container for passing its memory limit",
        "Raise the limit, or use less memory, as with fewer loader workers.",
    ),
}
