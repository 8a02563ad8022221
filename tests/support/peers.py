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


def installed(program):
    return require(shutil.which(program), f"{program} on the PATH")


def require_namespaces():
    probe = subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False)
    require(probe.returncode == 0, "root, to make namespaces and mounts")
