import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cluster import UNSCHEDULED, control_plane, dns
from support.commands import PROGRAMS, ROOT, run, wait_until
from support.images import build_ranktape, debian_layer
from support.native import program
from support.node import PAUSE_IMAGE, running_node
from support.peers import require_namespaces
from support.pods import Cluster
from support.workloads import RESTRICTED, added, pod

TRAINER_VARIABLES = ("PYTHONPATH=/packages", "OMP_NUM_THREADS=1", "TF_CPP_MIN_LOG_LEVEL=2")


def _add_images(cluster):
    pause = cluster.node.folder / "pause"
    run("cc", "-static", "-O1", PROGRAMS / "pause.c", "-o", pause)
    cluster.add_image(PAUSE_IMAGE, {"pause": pause}, user="65535", on_debian=False)
    programs = [ROOT / "examples" / "slow_rank.py", *PROGRAMS.glob("*.py")]
    files = {f"app/{it.name}": it for it in programs}
    files |= {f"usr/local/bin/{name}": program(name) for name in ("emit", "counter")}
    files["etc/passwd"] = "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n"
    cluster.add_image("example.com/trainer:latest", files, TRAINER_VARIABLES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Makes folders. The logs stay afterwards, and the images, which take gigabytes, do not."""
    root = tmp_path_factory.mktemp("cluster")
    yield lambda name: (root / name).mkdir() or root / name
    for large in ("debian", "image", "api/etcd", "node/lib"):
        shutil.rmtree(root / large, ignore_errors=True)
    for archive in root.glob("node/*.tar"):
        archive.unlink()


@pytest.fixture(scope="module")
def cluster(folder, request):
    """One node, with the image built, the chart installed, and its webhook answering."""
    require_namespaces()
    is_whole = request.config.getoption("--whole-image")
    debian = debian_layer(folder("debian") / "layer.tar", is_whole)
    with ThreadPoolExecutor() as pool, pytest.MonkeyPatch.context() as patch:
        # Its thread begins here, outside the cluster's network.
        image = pool.submit(build_ranktape, folder("image"), debian, is_whole)
        with control_plane(folder("api"), patch) as api, running_node(folder("node"), api) as node:
            cluster = Cluster(api, node, debian)
            _add_images(cluster)
            node.load(image.result())
            api.make_namespace("ranktape", **RESTRICTED)
            api.make_namespace(UNSCHEDULED)
            cluster.helm()
            cluster.running("ranktape")
            wait_until(lambda: added(cluster.admitted(pod("a"))), pause_s=0.2)
            yield cluster


@pytest.fixture
def namespace(cluster, request):
    """The test's own. Its pods end with the test."""
    name = f"test-{request.node.session.items.index(request.node)}"
    cluster.api.make_namespace(name)
    yield name
    for log in sorted(cluster.node.folder.glob(f"log/pods/{name}_*/*/*.log")):
        print(*log.parts[-3:], log.read_text()[-2000:], sep="\n")  # shown if the test failed
    gone = ("--all", "--wait=false", "--grace-period=0", "--force")
    run("kubectl", "delete", "jobs,pods", "--namespace", name, *gone)


@pytest.fixture
def names(cluster, tmp_path):
    """Pods can then find each other by name."""
    with dns(tmp_path):
        yield
