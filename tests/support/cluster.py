"""A real control plane, in a network of its own that the calling thread enters."""

import contextlib
import ctypes
import json
import os
import ssl
import subprocess
import urllib.request
from pathlib import Path

from support.commands import run, wait_until
from support.peers import peer, require_namespaces

ADDRESS = "10.77.0.1"
BRIDGE = "pods"
UNSCHEDULED = "only-admitted"  # pods in namespaces whose names begin so are left pending

_NEW_NETWORK = 0x40000000
_CONTROLLERS = (
    *("job", "statefulset", "deployment", "replicaset", "serviceaccount", "garbagecollector"),
    *("endpointslice", "endpoint", "persistentvolume-binder", "root-ca-cert-publisher"),
)


@contextlib.contextmanager
def own_network():
    """Threads and processes that are started meanwhile can reach nothing outside it."""
    require_namespaces()
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(_NEW_NETWORK) == 0
        try:
            # With no address of its own it takes a new pod's, and the others are cut off a while.
            links = f"link set lo up\nlink add {BRIDGE} address 02:00:00:00:00:01 up type bridge\n"
            run("ip", "-batch", "-", input=f"{links}address add {ADDRESS}/16 dev {BRIDGE}\n")
            yield
        finally:
            assert libc.setns(outside.fileno(), _NEW_NETWORK) == 0


@contextlib.contextmanager
def server(log, *command, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Api:
    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = folder / "certificate.pem", folder / "key.pem"
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-keyout", self.key, "-out", self.certificate),
            *("-addext", f"subjectAltName=IP:{ADDRESS}"),
        )
        trust = ssl.create_default_context(cafile=self.certificate)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )

    def call(self, method, path, body=None, read=json.load):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            f"https://{ADDRESS}:6443{path}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": "Bearer admin", "Content-Type": f"application/{kind}"},
            method=method,
        )
        with self._opener.open(request) as answer:
            return read(answer)

    def get(self, path):
        """None if it is not there, or not yet."""
        with contextlib.suppress(OSError):
            return self.call("GET", path)
        return None

    def make_namespace(self, name, **labels):
        metadata = {"name": name, "labels": labels}
        if name.startswith(UNSCHEDULED):
            metadata["annotations"] = {"scheduler.alpha.kubernetes.io/node-selector": "no=node"}
        self.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        wait_until(lambda: self.get(f"/api/v1/namespaces/{name}/serviceaccounts/default"))

    def pods(self, namespace):
        found = self.call("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
        return sorted(found, key=lambda it: it["metadata"]["name"])


def _write_kubeconfig(api):
    cluster = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(api.certificate)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": "admin"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (api.folder / "kubeconfig").write_text(json.dumps(config))
    (api.folder / "kubeconfig").chmod(0o600)
    return api.folder / "kubeconfig"


@contextlib.contextmanager
def control_plane(folder: Path, patch):
    """`patch` is a MonkeyPatch, through which kubectl and helm are made to find it."""
    programs = peer("kubernetes", "kubectl").parent
    with contextlib.ExitStack() as stack:
        stack.enter_context(own_network())
        api = Api(folder)
        patch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        patch.setenv("KUBECONFIG", str(kubeconfig := _write_kubeconfig(api)))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        for name in [it for it in os.environ if it.lower().endswith("_proxy")]:
            patch.delenv(name)
        (folder / "tokens").write_text("admin,admin,1,system:masters\n")

        def start(program, *arguments):
            stack.enter_context(server(folder / f"{program}.log", program, *arguments))

        start("etcd", "--data-dir", folder / "etcd", "--unsafe-no-fsync")
        start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={ADDRESS}",
            f"--advertise-address={ADDRESS}",
            f"--tls-cert-file={api.certificate}",
            f"--tls-private-key-file={api.key}",
            f"--token-auth-file={folder / 'tokens'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer=https://{ADDRESS}",
            f"--service-account-key-file={api.key}",
            f"--service-account-signing-key-file={api.key}",
            "--service-cluster-ip-range=10.78.0.0/24",
            # There is no kube-proxy, so it must go to a service's pods itself.
            "--enable-aggregator-routing",
            "--enable-admission-plugins=PodNodeSelector",
            "--allow-privileged",
            # No controller runs that would take off these taints and finalizers.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={api.certificate}",
            f"--kubelet-client-key={api.key}",
        )
        wait_until(lambda: api.get("/api/v1/namespaces/default"))
        client = (f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false")
        start("kube-scheduler", *client)
        start(
            "kube-controller-manager",
            *client,
            f"--controllers={','.join(_CONTROLLERS)}",
            f"--root-ca-file={api.certificate}",
            f"--flex-volume-plugin-dir={folder / 'plugins'}",
        )
        yield api


def dns(folder):
    """CoreDNS, which knows the cluster's names and asks no other server."""
    zone = f"kubernetes cluster.local {{\nkubeconfig {os.environ['KUBECONFIG']} test\n}}"
    (folder / "Corefile").write_text(f". {{\nbind {ADDRESS}\n{zone}\n}}\n")
    return server(folder / "coredns.log", peer("coredns", "coredns"), cwd=folder)
