"""The processes whose kernels are linked to operators."""

from dataclasses import dataclass

from ranktape.store.run import Run
from ranktape.util.queries import load_query

Window = tuple[int, int]


@dataclass(frozen=True)
class RankProcess:
    process_id: int
    rank: int | None
    attempt: int
    is_hooked: bool  # see `Capability.HOOKED`
    has_operators: bool  # other than as NVTX ranges
    ranges: int
    work: int  # kernels, copies and graphs


def find_rank_processes(run: Run, condition: str = "true") -> list[RankProcess]:
    query = load_query("model.operators", "processes", condition=condition)
    return [RankProcess(*row) for row in run.sql(query)]
