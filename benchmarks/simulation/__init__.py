"""Seeded simulations of GPU training jobs, with faults whose culprits and cost are known."""

from .draws import draw, draw_networked
from .job import Job, Truth, simulate
from .kineto_files import write_kineto
from .run_files import write_run, write_run_by_host
from .spec import Fault, Noise, SlowLink, Spec

__all__ = [
    "Fault",
    "Job",
    "Noise",
    "SlowLink",
    "Spec",
    "Truth",
    "draw",
    "draw_networked",
    "simulate",
    "write_kineto",
    "write_run",
    "write_run_by_host",
]
