import pytest
from support.commands import profile, run, unreported
from support.gpu import NEWEST, machine


@pytest.fixture(
    params=[pytest.param("", marks=pytest.mark.slow), "address,undefined"],
    ids=["plain", "sanitized"],
)
def play(request):
    """Runs tests/programs/gpu_job.c under the recorder: once as shipped, once sanitized."""
    simulated = machine(NEWEST, request.param)

    def play(script, faults="", env=None, **options):
        variables = simulated.recording() | {"FAKE_CUPTI": faults, "ASAN_OPTIONS": "detect_leaks=0"}
        done = run(simulated.job, *script.split(), env=variables | (env or {}), **options)
        assert done.stderr == ""
        return done.stdout

    return play


@pytest.fixture
def profile_gpu():
    """Runs it under `ranktape profile`."""
    simulated = machine()

    def profile_gpu(script, *flags, env=None, reports=True, **options):
        variables = simulated.env | (env or {})
        command = profile if reports else unreported
        return command(*flags, simulated.job, *script.split(), env=variables, **options)

    return profile_gpu
