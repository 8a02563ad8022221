"""Asks HolisticTraceAnalysis for stragglers. It runs this same file, in a Python of its own."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

PYTHON = Path(__file__).resolve().parents[1] / ".peers/hta/bin/python"

# Given a folder of traces and how many ranks to name: those ranks, or the error that HTA raised.
Ask = Callable[[Path, int], list[int] | str]


@contextlib.contextmanager
def running_hta() -> Iterator[Ask]:
    """One process answers every question, since its imports take seconds."""
    if not PYTHON.exists():
        sys.exit("HTA is not installed. Run .ci/install-peers hta")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([PYTHON, __file__], **pipes) as peer:

        def ask(folder: Path, count: int) -> list[int] | str:
            print(json.dumps([str(folder), count]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline() or sys.exit("HTA's process has ended."))

        yield ask


def _serve() -> None:
    import logging
    import warnings

    from hta.trace_analysis import TraceAnalysis

    logging.disable()
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that what HTA prints is not taken for an answer
    for line in sys.stdin:
        folder, count = json.loads(line)
        try:
            ranks = TraceAnalysis(trace_dir=folder).get_potential_stragglers(num_candidates=count)
            answer = [int(it) for it in ranks]
        except Exception as error:
            answer = repr(error)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
