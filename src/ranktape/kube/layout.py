"""The names and paths of an injected pod. native/pod/ has some of them too."""

from pathlib import Path

LABEL = "ranktape"
INJECTED_LABEL = "ranktape/injected"
ANNOTATION_PREFIX = "ranktape/"
WARNING_ANNOTATION, JOB_ANNOTATION = "ranktape/warning", "ranktape/job"
# NVIDIA's injector's, and its operator's.
ENABLING_LABELS = (LABEL, "nvidia-devtools-sidecar-injector", "nvidia-nsight-profile")

SIDECAR, SETUP, PROBE_PREFIX = "ranktape", "ranktape-setup", "ranktape-probe-"
TOOLS_VOLUME, DATA_VOLUME, POD_VOLUME = "ranktape-tools", "ranktape-data", "ranktape-pod"
OUTPUT_VOLUME = "ranktape-output"
OWN_PREFIXES = (SETUP, PROBE_PREFIX, TOOLS_VOLUME, DATA_VOLUME, POD_VOLUME, OUTPUT_VOLUME)
CONFIG_VARIABLE = "RANKTAPE_POD_ORDERS"

TOOLS = Path("/ranktape/tools")  # read-only in the job's containers
LIBRARIES = TOOLS / "lib"
LOADER = LIBRARIES / "libranktape-loader.so"
PROBE = LIBRARIES / "ranktape-probe"
NVML_RELAY = LIBRARIES / "ranktape-nvml-relay"
REFUSAL_PREFIX = "refused-"  # by the probe, for each container

DATA = Path("/ranktape/data")
RUN = DATA / "run.ranktape"
CONTROL = DATA / "control"
SEEN = DATA / "seen"  # made by the first process that is recorded
NVML_SOCKET = DATA / "nvml"
OWN = DATA / "sidecar"

LABELS = Path("/ranktape/pod/labels")
OUTPUT = Path("/ranktape/output")
TERMINATION_LOG = Path("/dev/termination-log")  # the pod's status keeps what is written there
