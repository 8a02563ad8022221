"""A real kubelet and containerd, in namespaces and a cgroup that end with them."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from support.cluster import ADDRESS, BRIDGE
from support.commands import run, wait_until
from support.peers import peer, require

PAUSE_IMAGE = "example.com/pause:1"

_NAMESPACES = ("--mount", "--pid", "--uts", "--ipc", "--cgroup")
# It asks for neither a cgroup controller nor CAP_SYS_RESOURCE, so limits are not enforced.
_CONTAINERD = """
version = 2
disabled_plugins = [
    "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_cgroup = true
disable_apparmor = true
cni = {{bin_dir = "{plugins}", conf_dir = "{networks}"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "address": ADDRESS,
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "volumeStatsAggPeriod": "5s",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "1Gi"},
}
# Pods reach each other and the node, and have no other route.
_NETWORK = {
    "type": "bridge",
    "bridge": BRIDGE,
    "ipam": {"type": "host-local", "subnet": "10.77.0.0/16", "rangeStart": "10.77.1.1"},
}


@contextlib.contextmanager
def _own_cgroup():
    """A child of this process's, so that its limits still hold."""
    trees = run("findmnt", "--noheadings", "--output=TARGET", "--types=cgroup2", status=None).stdout
    tree = require(trees.split(), "cgroup v2")[0]
    own = Path("/proc/self/cgroup").read_text().partition("0::")[2].partition("\n")[0]
    cgroup = Path(tempfile.mkdtemp(prefix="ranktape-node-", dir=tree + own))
    try:
        yield cgroup
    finally:
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


class Node:
    def __init__(self, folder, pid, variables):
        self.folder, self._pid, self._variables = folder, pid, variables

    def ctr(self, *arguments, **options):
        inside = ("nsenter", f"--target={self._pid}", *_NAMESPACES, "ctr", "--namespace=k8s.io")
        return run(*inside, *arguments, env=self._variables, **options)

    def load(self, archive):
        self.ctr("images", "import", archive)


@contextlib.contextmanager
def running_node(folder, api):
    """It shares the calling thread's network, which must be the control plane's."""
    tools = peer("containers", "containerd").parents[1] / "usr"
    for name in ("networks", "tmp"):
        (folder / name).mkdir()
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [_NETWORK]}
    (folder / "networks" / "pods.conflist").write_text(json.dumps(network))
    paths = {"plugins": tools / "lib" / "cni", "networks": folder / "networks"}
    (folder / "containerd.toml").write_text(_CONTAINERD.format(pause=PAUSE_IMAGE, **paths))
    trust = {"x509": {"clientCAFile": str(api.certificate)}, "webhook": {"enabled": False}}
    (folder / "kubelet.json").write_text(json.dumps(_KUBELET | {"authentication": trust}))
    variables = {
        "PATH": f"{tools}/bin:{tools}/sbin:{os.environ['PATH']}",
        "KUBECONFIG": os.environ["KUBECONFIG"],
        "TMPDIR": str(folder / "tmp"),
        "ADDRESS": ADDRESS,
    }
    with (
        _own_cgroup() as cgroup,
        subprocess.Popen(
            [
                *("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup),
                *("unshare", *_NAMESPACES, "--fork", "--mount-proc", "--kill-child"),
                *("bash", Path(__file__).with_suffix(".sh")),
            ],
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as node,
    ):
        assert node.stdout.readline() == b"started\n"
        pid = int(Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text())
        yield Node(folder, pid, variables)
