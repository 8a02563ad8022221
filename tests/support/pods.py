"""A cluster with one real node, and the pods on it."""

import sysconfig
from pathlib import Path

from support.cluster import UNSCHEDULED
from support.commands import ROOT, run, wait_until
from support.images import PATH, write_images, write_layer
from support.workloads import apply, mounting

ENDED = ("Succeeded", "Failed")


class LivePod:
    """Asks the API server anew each time."""

    def __init__(self, cluster, raw):
        self._cluster, metadata = cluster, raw["metadata"]
        self.name, self.namespace, self._uid = (metadata[it] for it in ("name", "namespace", "uid"))
        self._path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def status(self):
        return self._cluster.api.call("GET", self._path)["status"]

    @property
    def phase(self):
        return self.status["phase"]

    @property
    def data(self):
        """The folder of ranktape's own volume, until the pod ends."""
        volumes = self._cluster.node.folder / "lib" / "kubelet" / "pods" / self._uid / "volumes"
        return volumes / "kubernetes.io~empty-dir" / "ranktape-data"

    def container(self, name):
        status = self.status
        found = status["containerStatuses"] + status.get("initContainerStatuses", [])
        return next(it for it in found if it["name"] == name)

    def exit_code(self, name):
        return self.container(name)["state"]["terminated"]["exitCode"]

    def log(self, name):
        path = f"{self._path}/log?container={name}"
        return self._cluster.api.call("GET", path, read=lambda answer: answer.read().decode())

    def execute(self, name, *command):
        return run("kubectl", "exec", "-n", self.namespace, self.name, "-c", name, "--", *command)

    def kill(self, *names):
        """Through containerd, as the kernel does when a container passes its limit."""
        for task in [self.container(name)["containerID"].rpartition("/")[2] for name in names]:
            self._cluster.node.ctr("tasks", "kill", "--signal=KILL", task)


class Cluster:
    def __init__(self, api, node, debian):
        """`debian` is the layer on which jobs' images are made."""
        self.api, self.node, self.debian = api, node, debian

    def helm(self, *arguments):
        release = ("ranktape", ROOT / "deploy" / "chart", "--namespace=ranktape")
        settings = ("--set=image.repository=example.com/ranktape", "--set=webhook.replicas=1")
        return run("helm", "upgrade", "--install", *release, *settings, *arguments)

    def admitted(self, given, namespace=UNSCHEDULED):
        return self.api.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", given)

    def add_image(self, name, files, variables=(), user="", on_debian=True):
        stem = self.node.folder / name.rpartition("/")[2].partition(":")[0]
        layers = [self.debian] * on_debian + [write_layer(stem.with_suffix(".layer"), files)]
        config = {"Env": [f"PATH={PATH}", *variables], "User": user, "Entrypoint": ["/pause"]}
        self.node.load(write_images(stem.with_suffix(".tar"), {name: (layers, config)}))

    def claim(self, namespace, name, mode=0o777, folder=None):
        """Makes a ReadWriteMany claim, on a new folder of root's unless one is given."""
        if not folder:
            folder = self.node.folder / "claims" / namespace / name
            folder.mkdir(parents=True)
            folder.chmod(mode)
        size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
        volume = {"capacity": size, "hostPath": {"path": str(folder)}}
        claim = {"resources": {"requests": size}, "volumeName": f"{namespace}-{name}"}
        for path, called, spec in (
            ("persistentvolumes", claim["volumeName"], volume),
            (f"namespaces/{namespace}/persistentvolumeclaims", name, claim),
        ):
            body = {"metadata": {"name": called}, "spec": spec | shared}
            self.api.call("POST", f"/api/v1/{path}", body)
        return folder

    def mount_packages(self, namespace, pods, packages=None):
        """Gives pods a Python's packages, which are too large for a test's image."""
        folder = Path(packages or sysconfig.get_path("purelib")).resolve()
        self.claim(namespace, "packages", folder=folder)
        volume = {"persistentVolumeClaim": {"claimName": "packages", "readOnly": True}}
        for given in pods:
            mounting(given, "/packages", volume)

    def start(self, namespace, *objects, count=1):
        """Makes the objects, and returns their pods once that many have started."""
        apply(namespace, *objects)
        return self.running(namespace, count)

    def running(self, namespace, count=1):
        return self._wait_for(namespace, count, ("Running", *ENDED))

    def ended(self, namespace, count=1):
        return self._wait_for(namespace, count, ENDED)

    def _wait_for(self, namespace, count, phases):
        def found():
            pods = [it for it in self.api.pods(namespace) if it["status"]["phase"] in phases]
            return len(pods) >= count and [LivePod(self, it) for it in pods]

        try:
            return wait_until(found, 150, 0.2)
        except AssertionError as error:
            error.add_note(run("kubectl", "describe", "pods", "--namespace", namespace).stdout)
            raise
