"""A job as DLProf sees it: attributed, cut into iterations, and with some of them chosen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.arrays.intervals import Intervals
from ranktape.compat.dlprof.iterations import lay_iterations, with_iterations, with_key_op
from ranktape.model.compute.rules import Rules
from ranktape.model.operators import rates
from ranktape.model.operators.rank_processes import RankProcess, find_rank_processes
from ranktape.model.operators.tables import attribute
from ranktape.model.steps.sources import step_source
from ranktape.model.steps.steps import Steps
from ranktape.model.steps.warm_up import count_warm_up
from ranktape.store.run import Run
from ranktape.util.errors import RanktapeError
from ranktape.util.wording import as_runs, duration

_USUAL_KEY_OP = "global_step"


@dataclass(frozen=True)
class Request:
    key_op: str | None = None
    first: int = 0
    last: int | None = None
    ranks: tuple[int, ...] = ()
    domains: tuple[str, ...] = ()


class Profile:
    """`run` has the operator tables of all iterations, and `analysis` is of the chosen ones."""

    def __init__(self, run: Run, request: Request, rules: Rules, domain: str | None = None) -> None:
        self.rules, self.request = rules, request
        _check_domains(run, request.domains)
        self.workers = _chosen_workers(run, request.ranks)
        key = request.key_op or _USUAL_KEY_OP
        keyed = with_key_op(run, self.workers, key, None if key == _USUAL_KEY_OP else rules)
        self.lost_key_op = None if keyed else request.key_op
        self.run = run = keyed or run
        self.mark = run.sql("select source, name from step_bounds limit 1").fetchone()
        self._iterations = lay_iterations(run, self.workers)
        self.attribute(domain)

        # What follows the last step is an iteration only if anything is called in it.
        [(called,)] = run.sql("select max(step) + 1 from op_calls where start_ns is not null")
        self.whole = max((len(own.numbers) - 1 for own in self._iterations.values()), default=0)
        self.total = max(self.whole, called or 1)
        self.first = request.first
        self.last = self.total - 1 if request.last is None else min(request.last, self.total - 1)
        if self.first >= self.total:
            raise RanktapeError(
                f"there is no iteration {self.first}: the last is {self.total - 1}. "
                "Give a lower --iter_start, or name the --key_op."
            )

    def attribute(self, domain: str | None) -> None:
        attribute(self.run, self.workers, self._iterations, self.rules, domain=domain)
        vars(self).pop("nodes", None)

    @property
    def is_whole(self) -> bool:
        return self.first == 0 and self.last == self.total - 1

    @property
    def chosen(self) -> str:
        """A condition on `op_calls` and `op_kernels`."""
        if self.is_whole:
            return "true"
        return f"step >= {self.first}" + (
            f" and step <= {self.last}" if self.last < self.total - 1 else ""
        )

    @cached_property
    def windows(self) -> dict[int, Intervals]:
        """The chosen iterations of each process. The last lasts until its GPU is done."""
        stop = None if self.last == self.total - 1 else self.last + 1
        places = {key: own.numbers[self.first : stop] for key, own in self._iterations.items()}
        return {key: self._iterations[key].spans[own] for key, own in places.items() if len(own)}

    @property
    def iteration_ns(self) -> np.ndarray:
        """The lengths of the chosen ones that a key op ends, if there are any, over all ranks."""

        def lengths(own: Steps) -> np.ndarray:
            every = own.spans.ends - own.spans.starts
            return (every[:-1] if self.first < self.whole else every)[self.first : self.last + 1]

        return np.concatenate([np.empty(0), *map(lengths, self._iterations.values())])

    @property
    def slow_start(self) -> str | None:
        """A sentence, if iteration 0 is counted and spoils the means."""
        lengths = [own.spans.ends - own.spans.starts for own in self._iterations.values()]
        lengths = [
            length[:-1] for length in lengths if len(length) > 3 and self.first == 0 < self.last
        ]
        if not lengths:
            return None
        slowest = max(lengths, key=lambda length: length[0])
        # Numbered from 1, iteration 0 is warm-up only if it is long.
        if not count_warm_up(np.arange(1, len(slowest) + 1), slowest, step_source("optimizer")):
            return None
        first_ns, usual_ns = slowest[0], np.median(np.concatenate(lengths))
        return (
            f"Iteration 0 holds the start-up, and takes {duration(first_ns)} where the others take "
            f"{duration(float(usual_ns))}."
        )

    @cached_property
    def nodes(self) -> list[dict[str, Any]]:
        return rates.node_totals(self.run, self.rules, chosen=self.chosen)

    @cached_property
    def analysis(self) -> Analysis:
        run = self.run
        if not self.is_whole and self.first < self.whole:
            run = with_iterations(run, self.first, self.last)
        analysis = Analysis(run, rules=self.rules)
        if not self.is_whole:
            # The loader's waits are those of the whole loop.
            analysis.breakdown = replace(analysis.breakdown, dataloader_wait={})
        return analysis


def _chosen_workers(run: Run, ranks: tuple[int, ...]) -> list[RankProcess]:
    workers = find_rank_processes(run, "attempt = (select max(attempt) from processes)")
    known = {worker.rank for worker in workers if worker.rank is not None}
    if missing := set(ranks) - known:
        others = f"Choose from {as_runs(known)}" if known else "Leave out --ranks"
        raise RanktapeError(f"there is no rank {min(missing)} in the input. {others}.")
    return [worker for worker in workers if not ranks or worker.rank in ranks]


def _check_domains(run: Run, wanted: tuple[str, ...]) -> None:
    query = "select distinct coalesce(domain, 'default') from ranges where kind = 'nvtx' order by 1"
    known = [name for (name,) in run.sql(query)] if wanted else []
    if missing := [name for name in wanted if name not in known]:
        others = f"Choose from {', '.join(known[:20])}" if known else "Leave out --domains"
        raise RanktapeError(f"there is no NVTX domain {missing[0]} in the input. {others}.")
