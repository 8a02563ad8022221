"""Pythons for gpu-check's --python, on the doubles."""

import json
import sys
from pathlib import Path

from support.commands import PROGRAMS, ranktape
from support.gpu import machine

SIMULATION = PROGRAMS / "simulated_cuda"


def script(path, text):
    path = Path(path).absolute()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def bare_python(first=""):
    """It has no packages, so it starts at once. `first` is a line of shell."""
    return script("python", f'{first}\nexec {sys.executable} -S "$@"')


def simulating_python(python=sys.executable):
    """Its PyTorch, and its JAX if it has one, launch kernels on the driver's double."""
    machine().program(SIMULATION / "cublas_ranges.c", "libcublas-ranges.so")
    return script(
        "python",
        f"""case "$2" in
torch.distributed.run) PYTHON_EXEC="$0" exec {python} "$@" ;;
find_cupti) exec {python} -S "$@" ;;
esac
exec {python} {SIMULATION} "$@\"""",
    )


def on_doubles(python, *arguments, status=0, timeout=280, **variables):
    env = machine().env | variables
    return ranktape(*arguments, f"--python={python}", env=env, status=status, timeout=timeout)


def by_name(result):
    return {check["name"]: check for check in result["checks"]}


def written():
    return json.loads(Path("gpu-check.json").read_text())


def checked(python, names, **variables):
    """The named checks of `gpu-check --quick`."""
    only = f"--only={','.join(names)}"
    done = on_doubles(python, "gpu-check", "--quick", only, status=None, **variables)
    assert done.returncode == (not written()["passed"]), done.stderr
    checks = by_name(written())
    assert checks.keys() >= set(names), done.stdout
    return {name: checks[name] for name in names}


def not_ok(checks):
    return {name: it["summary"] for name, it in checks.items() if it["status"] != "ok"}
