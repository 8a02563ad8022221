"""Forks a job's ranks from one process, so that PyTorch is imported once."""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable


def fork_ranks(
    run_rank: Callable[[int, argparse.Namespace, str], None], options: argparse.Namespace
) -> bool:
    """Each rank is given one shared folder. Returns whether any failed."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [
            fork.Process(target=run_rank, args=(rank, options, folder))
            for rank in range(options.ranks)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    return any(rank.exitcode for rank in ranks)
