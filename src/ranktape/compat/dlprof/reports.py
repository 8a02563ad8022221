"""Each report's name, file and rows."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from ranktape.compat.dlprof.launches import iteration_report
from ranktape.compat.dlprof.profile import Profile
from ranktape.compat.dlprof.sheet import Block, Sheet, sheet_of
from ranktape.compat.dlprof.summary import summary_report
from ranktape.model.operators import rates
from ranktape.util.queries import load_query

Content = Sheet | list[Block]

_TIMES = {"CPU Time": "cpu", "GPU Time": "gpu", "CPU Overhead": "overhead", "GPU Idle": "gpu_idle"}
_PASSES = {"forward": "fprop", "backward": "bprop"}


def prepare(profile: Profile) -> None:
    """Sums what several reports share."""
    for name in ("kernels", "nodes"):
        profile.run.sql(load_query("compat.dlprof", name, chosen=profile.chosen))


@dataclass(frozen=True)
class _Query:
    name: str
    title: str

    def __call__(self, profile: Profile) -> Sheet:
        times = ", ".join(
            f"""sum(total_{time}_ns)::bigint as "Total {name} (ns)",
                sum(total_{time}_ns) / sum(calls) as "Avg. {name} (ns)",
                min(min_{time}_ns) as "Min {name} (ns)", max(max_{time}_ns) as "Max {name} (ns)" """
            for name, time in _TIMES.items()
        )
        query = load_query("compat.dlprof", self.name, times=times)
        return sheet_of(self.title, profile.run.sql(query).to_arrow())


def feedback(profile: Profile) -> list[tuple[str, str]]:
    """Each problem with what to do about it, the gravest first."""
    report, rows = profile.analysis.report(), []
    if profile.lost_key_op:
        instead = "the job's own steps are used" if profile.mark else "the run is one iteration"
        rows.append(
            (
                f"The key op {profile.lost_key_op} was not found, so {instead}.",
                "Give --key_op the name of a range, or an Op ID or Op Name of the detail report.",
            )
        )
    said = [(row["summary"], row["evidence"], row["advice"]) for row in report["findings"]]
    said += [(row["summary"], row["evidence"], row["change"]) for row in report["advice"]]
    rows += [(" ".join((summary, *evidence)), remedy) for summary, evidence, remedy in said]
    if slow := profile.slow_start:
        rows.append((slow, "Leave it out with --iter_start=1."))
    return rows


def _expert_systems(profile: Profile) -> Sheet:
    rows = feedback(profile)
    columns = {
        name: pa.array([row[index] for row in rows], pa.string())
        for index, name in enumerate(("Problem", "Recommendation"))
    }
    return sheet_of("Expert Systems Feedback", pa.table(columns))


def _flops(profile: Profile) -> Sheet:
    nodes = [node for node in profile.nodes if node["flops"]]
    columns = {
        "Op ID": (pa.string(), [node["op_id"] for node in nodes]),
        "Op Name": (pa.string(), [node["name"] for node in nodes]),
        "Direction": (pa.string(), [_PASSES[node["direction"]] for node in nodes]),
        "Op Type": (pa.string(), [node["type"] for node in nodes]),
        "No. Calls": (pa.int64(), [node["calls"] for node in nodes]),
        "Precision": (pa.string(), [node["precision"] for node in nodes]),
        "Total FLOPs": (pa.decimal128(38), [node["flops"] for node in nodes]),
        "Total GPU Time (ns)": (pa.int64(), [node["gpu_ns"] for node in nodes]),
        "GFLOP/s": (pa.float64(), [(rate := rates.rate(node)) and rate * 1e3 for node in nodes]),
    }
    arrays = {name: pa.array(values, type_) for name, (type_, values) in columns.items()}
    return sheet_of("FLOPs Report", pa.table(arrays))


def _model_data(profile: Profile) -> Sheet:
    query = "select * exclude (node_id) from op_nodes order by node_id"
    return sheet_of("Model Data", profile.run.sql(query).to_arrow())


MAKERS: dict[str, Callable[[Profile], Content]] = {
    "summary": summary_report,
    "detail": _Query("detail", "All Iterations"),
    "kernel": _Query("kernel", "Kernel Report"),
    "iteration": iteration_report,
    "tensor": _Query("tensor", "Tensor Core Report"),
    "op_type": _Query("op_type", "Op Type Summary Report"),
    "group_node": _Query("group_node", "Group Op Report"),
    "expert_systems": _expert_systems,
    "flops": _flops,
    "model_data": _model_data,
}
