"""What the containers that are added to a pod run."""

import argparse

from ranktape.app.messages import say
from ranktape.cli.kube_flags import read_flags
from ranktape.record.recorder import refuse_if_only_reading


def setup(_: argparse.Namespace) -> int:
    refuse_if_only_reading()
    from ranktape.kube.pod.setup import set_up

    set_up(read_flags, say)
    return 0


def sidecar(_: argparse.Namespace) -> int:
    refuse_if_only_reading()
    from ranktape.kube.pod.sidecar import run_sidecar

    run_sidecar(read_flags, say)
    return 0


def serve(_: argparse.Namespace) -> int:
    refuse_if_only_reading()
    from ranktape.kube.pod import serving

    serving.serve()
    return 0
