import contextlib
import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.native import program

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_LAUNCHER_VARIABLE = re.compile(
    r"(RANKTAPE_(?!CORPUS)|SLURM_|OMPI_|PMI|HOROVOD_|TORCHELASTIC_|MASTER_|NVTX_).*"
    r"|(LOCAL_)?RANK|WORLD_SIZE|TF_CONFIG|PYTHONPATH|FORCE_COLOR|NO_COLOR"
)

_TESTS = Path(__file__).parent
# These start first, so that no worker is left alone with one at the end.
_LONGEST = (
    *("kube/", "scale/test_dask", "storage/", "tensorflow_jobs/", "launchers/"),
    *("frameworks/test_frameworks", "record/test_launchers"),
    *("gpu/test_checks", "record/test_kills", "captures/test_corpus", "verdict/test_real_jobs"),
    *("verdict/test_published", "verdict/test_stops", "gpu/test_metrics", "pytorch/"),
    *("web/test_timeline", "windows/", "record/", "gpu/", "export/", "web/test_report_page"),
    *("golden/", "captures/", "verdict/test_simulated_jobs", "native/", "sources/", "operators/"),
)
# These only compute, so a busy machine cannot change what they find.
_UNTIMED = (
    *("captures/", "compute/", "export/", "operators/", "output/", "stats/", "store/"),
    *("faults/", "fuzz/", "golden/", "model/"),
    *("gpu/test_replay", "verdict/test_published", "verdict/test_simulated_jobs"),
)


def _place_among(prefixes, path):
    name = os.path.relpath(path, _TESTS)
    return next((n for n, it in enumerate(prefixes) if name.startswith(it)), len(prefixes))


def pytest_addoption(parser):
    parser.addoption(
        "--whole-image",
        action="store_true",
        help="run deploy/Dockerfile's first stage too, in place of taking its files from the venv",
    )


def pytest_configure(config):
    """Tests run outside any launcher, and their jobs keep to one core and the loopback."""
    for name in filter(_LAUNCHER_VARIABLE.fullmatch, list(os.environ)):
        del os.environ[name]
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    # GCC 12's leak check crashes when a loaded library's TLS lies 16 bytes into a page.
    os.environ["LSAN_OPTIONS"] = "intercept_tls_get_addr=0"
    # Many tests open runs that they have cut short, and read the diagnostics.
    config.addinivalue_line("filterwarnings", "ignore::ranktape.RanktapeWarning")
    # A shell's background job ignores Ctrl-C, and the tests' jobs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a job that sleeps."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not hasattr(os, "sched_getaffinity"):
        return None
    return len(os.sched_getaffinity(0)) + 1


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Turns `slow_except(PATTERN, ...)` into `slow` on the cases whose ids match no pattern."""
    cases = yield
    if isinstance(cases, list) and cases and (mark := cases[0].get_closest_marker("slow_except")):
        slow = set(cases)
        for pattern in mark.args:
            kept = {case for case in cases if re.search(pattern, case.callspec.id)}
            assert kept, f"no case of {cases[0].originalname} matches {pattern!r}"
            slow -= kept
        for case in slow:
            case.add_marker("slow")
    return cases


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _place_among(_LONGEST, item.path))


@pytest.fixture(autouse=True, scope="module")
def priority(request):
    """Where the user may, tests of running jobs go before those that only compute."""
    usual = os.getpriority(os.PRIO_PROCESS, 0)
    if _place_among(_UNTIMED, request.path) == len(_UNTIMED):
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, usual - 5)
    yield
    os.setpriority(os.PRIO_PROCESS, 0, usual)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("RANKTAPE_SESSIONS", str(tmp_path_factory.mktemp("sessions")))


@pytest.fixture
def shared_cache(empty_folder, tmp_path_factory, monkeypatch):
    """Each capture of the corpus is then converted once in a session, whichever worker asks."""
    session = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session = session.parent
    monkeypatch.setenv("XDG_CACHE_HOME", str(session / "cache"))


@pytest.fixture
def emit():
    """tests/programs/emit.c: a job that does what its arguments say."""
    return program("emit")
