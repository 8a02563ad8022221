"""Real programs that tests run against. A missing one skips its tests, and in CI fails them."""

import os
import shutil
import subprocess

import pytest

from support.commands import ROOT


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return condition


def peer(name, program):
    path = ROOT / ".peers" / name / "bin" / program
    require(path.exists(), f"{name}; run .ci/install-peers {name}")
    return path


def frameworks(home):
    """The variables of a job that uses Transformers, Lightning or DeepSpeed, and stays offline."""
    path = ROOT / ".peers" / "frameworks"
    require(path.exists(), "frameworks; run .ci/install-peers frameworks")
    return {
        "PYTHONPATH": str(path),
        "HOME": str(home),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DS_ACCELERATOR": "cpu",
    }


def installed(program):
    return require(shutil.which(program), f"{program} on the PATH")


def require_namespaces():
    probe = subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False)
    require(probe.returncode == 0, "root, to make namespaces and mounts")
