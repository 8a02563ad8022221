"""A real Ray cluster, in namespaces of its own: it has only the loopback, and ends whole."""

import contextlib
import secrets
import sys
import tempfile
from pathlib import Path

from support.commands import ROOT, run, started
from support.peers import require, require_namespaces

ADDRESS = "127.0.0.1:6379"

_START = [
    *(sys.executable, "-m", "ray.scripts.scripts", "start", "--node-ip-address=127.0.0.1"),
    *("--disable-usage-stats", "--object-store-memory=100000000"),
]


class Cluster:
    def __init__(self, init_pid, home):
        self._init_pid, self._home, self._nodes = init_pid, home, 0
        self.variables = {
            "PYTHONPATH": str(ROOT / ".peers" / "ray"),
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_enable_worker_prestart": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def inside(self, *command):
        entering = ["nsenter", f"--target={self._init_pid}", "--net", "--pid", "--mount"]
        return [*entering, f"--wd={Path.cwd()}", *command]

    def run(self, *command, env=None, **options):
        options.setdefault("timeout", 300)
        return run(*self.inside(*command), env=self.variables | (env or {}), **options)

    def start_head(self):
        own = ["--head", "--include-dashboard=false", '--resources={"head": 8}', "--num-cpus=8"]
        self._start_node("true", *own)

    def add_node(self, name, mounting):
        """It has a resource and a host name `name`, and the mounts that a shell command makes."""
        own = [f"--address={ADDRESS}", f'--resources={{"{name}": 8}}', "--num-cpus=0"]
        self._start_node(f"hostname {name} && {mounting}", *own)

    def _start_node(self, preparing, *options):
        self._nodes += 1
        first = 20_000 + 1000 * self._nodes
        ports = [f"--min-worker-port={first}", f"--max-worker-port={first + 999}"]
        script = f'cd / && {preparing} && "$@" >{self._home}/start.log 2>&1'
        script += f" || {{ cat {self._home}/start.log; exit 1; }}"
        self.run("unshare", "--uts", "--mount", "sh", "-c", script, "-", *_START, *options, *ports)


@contextlib.contextmanager
def offline():
    """Ray asks the clouds' metadata addresses unless the home folder says that it runs locally."""
    require((ROOT / ".peers" / "ray").exists(), "ray; run .ci/install-peers ray")
    require_namespaces()
    namespaces = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,  # for sockets
        started(*namespaces, "sh", "-c", "ip link set lo up && echo up && sleep inf & wait") as top,
    ):
        assert top.stdout.readline() == "up\n"
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        init_pid = int(Path(f"/proc/{top.pid}/task/{top.pid}/children").read_text())
        yield Cluster(init_pid, home)
