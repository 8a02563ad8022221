import os
import re
import signal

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


def pytest_configure():
    """Tests run outside any launcher, and their jobs keep to one core and the loopback."""
    for name in filter(_LAUNCHER_VARIABLE.fullmatch, list(os.environ)):
        del os.environ[name]
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    # A shell's background job ignores Ctrl-C, and the tests' jobs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("RANKTAPE_SESSIONS", str(tmp_path_factory.mktemp("sessions")))


@pytest.fixture
def emit():
    """tests/programs/emit.c: a job that does what its arguments say."""
    return program("emit")
