import json
from pathlib import Path

from simulation import Spec, simulate, write_kineto, write_run

import ranktape


def report_on(*inputs, **options):
    with ranktape.open(*inputs, **options) as run:
        return run.report()


def simulated(name="run.ranktape", **spec):
    """The truth, and where the job is: Kineto files, unless the name is a run's."""
    job = simulate(Spec(**spec))
    write = write_run if name.endswith(".ranktape") else write_kineto
    return job.label, write(job, Path(name))


def blamed(report):
    return [(it["kind"], it["ranks"], it["cause"]) for it in report["findings"]]


def noted(report):
    return {it["kind"]: it["ranks"] for it in report["notes"]}


def rounded(report):
    """Sums may differ in their last digits with the order of their terms."""
    return json.loads(json.dumps(report), parse_float=lambda it: float(f"{float(it):.9g}"))
