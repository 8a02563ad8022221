"""Runs a case's job under `ranktape profile`, and `ranktape report` on the run."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .case import Case
from .truth import Truth, find_truth

SCRIPTS = Path(__file__).with_name("scripts")
FRAMEWORKS = Path(__file__).parents[2] / ".peers" / "frameworks"
RANKTAPE = [sys.executable, "-m", "ranktape"]
TIMEOUT_S = 300


class RunError(Exception):
    """A job or its report failed."""


def _environment() -> dict[str, str]:
    environment = os.environ | {
        "PYTHONPATH": str(FRAMEWORKS),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DS_ACCELERATOR": "cpu",
        # In a store that attempts share, gloo would find the addresses of the dead ranks.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def compile_frameworks() -> None:
    """Without bytecode, the first jobs would spend most of their wall time on imports."""
    imports = "import deepspeed, lightning; from transformers import LlamaForCausalLM, Trainer"
    subprocess.run([sys.executable, "-c", imports], env=_environment(), check=True)


def _plan(case: Case) -> str:
    return json.dumps(asdict(case), indent=1)


def _command(case: Case) -> list[str]:
    launcher = []
    if case.settings.torchrun:
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        launcher += [f"--nproc-per-node={case.settings.ranks}"]
        launcher += [f"--max-restarts={case.fault.kills if case.fault else 0}"]
    return [sys.executable, *launcher, str(SCRIPTS / case.script)]


def run_job(case: Case, home: Path, profiler: list[str]) -> Truth:
    """Leaves the plan, the clock's entries and the output in `home`."""
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    (home / "plan.json").write_text(_plan(case))
    log = home / "output.log"
    with log.open("w") as output:
        job = subprocess.Popen(
            [*profiler, *_command(case)],
            cwd=home,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            job.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            job.terminate()  # so that the launcher ends its ranks
            job.wait()
            raise RunError(f"the job ran for over {TIMEOUT_S} s; see {log}") from None
    if job.returncode:
        raise RunError(f"the job ended with status {job.returncode}; see {log}")
    lines = (home / "clock.jsonl").read_text().splitlines()
    return find_truth(case, [json.loads(line) for line in lines])


def _run_of(case: Case, folder: Path) -> Path:
    return folder / f"{case.name}.ranktape"


def is_recorded(case: Case, folder: Path) -> bool:
    home = folder / case.name
    return (
        _run_of(case, folder).exists()
        and (home / "truth.json").exists()
        and (home / "plan.json").read_text() == _plan(case)
    )


def record(case: Case, folder: Path) -> Truth:
    """Uses the run that is in `folder`, if there is one."""
    run, kept = _run_of(case, folder), folder / case.name / "truth.json"
    if not is_recorded(case, folder):
        shutil.rmtree(run, ignore_errors=True)
        truth = run_job(case, kept.parent, [*RANKTAPE, "profile", "-o", str(run)])
        kept.write_text(json.dumps(asdict(truth), indent=1))
    return Truth(**json.loads(kept.read_text()))


def report(case: Case, folder: Path) -> dict[str, Any]:
    command = [*RANKTAPE, "report", "--format", "json", str(_run_of(case, folder))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    try:
        return json.loads(done.stdout)
    except ValueError:
        raise RunError(f"the report failed: {done.stderr.strip()[-200:]}") from None
