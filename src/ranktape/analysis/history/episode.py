"""A stretch of a job in which it was slower than it could be, and the words for it."""

from dataclasses import dataclass, field

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.wording import at
from ranktape.analysis.report import EpisodeRow
from ranktape.analysis.stragglers.causes import IN_OWN_WORK, IN_PHASE, NO_CORE, Cause
from ranktape.util.wording import agreeing, capitalised, duration, named_places, named_ranks

_CAUSES = IN_PHASE | {
    "cpu": NO_CORE,
    "kernels": Cause(
        "kernels",
        "on its GPU, with nothing slower on its host",
        "Check that GPU's clocks, power limit and temperature, and what else uses it.",
    ),
    "collective": Cause(
        "collective", "in collectives", "Check the network, and what else has begun to use it."
    ),
}
_SLOWDOWN_ADVICE = "Look at what changed then: the data, a schedule, a neighbour or the hardware."


@dataclass
class Episode:
    kind: str  # `straggler`, `slowdown` or `slow_link`
    attempt: int
    ranks: list[int]
    cause: str
    since_step: int
    start_ns: int
    last_step: int = 0  # so far, as are the next four
    end_ns: int = 0
    steps: int = 0
    length_ns: float = 0  # of all those steps, without pauses
    lost_ns: float = 0
    is_over: bool = False
    is_cut: bool = False  # its costs are of its part in a span
    is_of_all: bool = False  # it shows on every rank alike
    is_one_call: bool = False  # a step is one call of TensorFlow's or JAX's
    lacks_ranks: bool = False  # some of the job's ranks are not in the history
    may_be_a_pool: bool = False  # a survey may show that the cause is `cpu`
    shortage: str | None = None  # for that cause: what takes the cores, and what to change
    hosts: list[str] = field(default_factory=list)
    where: str | None = None
    kept: str | None = None  # the steps that were recorded in full, below the run

    @property
    def id(self) -> str:
        return f"{self.kind}-{self.attempt}-{self.since_step}-{self.ranks[0]}"

    @property
    def cost_ns(self) -> float:
        """In a step."""
        return self.lost_ns / max(self.steps, 1)

    @property
    def _cause(self) -> Cause:
        return IN_OWN_WORK if self.is_one_call and self.cause == "other" else _CAUSES[self.cause]

    @property
    def summary(self) -> str:
        step_ns, cause = self.length_ns / max(self.steps, 1), self._cause
        when, lost = f"Since step {self.since_step:,}", ""
        if self.is_over:
            when = f"From step {self.since_step:,} to {self.last_step:,}"
            lost = f" That cost {duration(self.lost_ns)} in {'the span' if self.is_cut else 'all'}."
        places = named_places(self.hosts)
        who = named_ranks(self.ranks) + (places and f" ({places})")
        if self.kind == "straggler":
            verb = "delayed" if self.is_over else agreeing(self.ranks, "delays", "delay")
            share = self.lost_ns / max(self.length_ns, 1)
            return (
                f"{when}, {who} {verb} each step by {duration(self.cost_ns)} on average, "
                f"{share:.0%} of the step. That time is spent {cause.doing}{at(self.where)}.{lost}"
            )
        on = "" if self.is_of_all else f" on {who}"
        if self.lacks_ranks and self.cause == "collective":
            lost = f" That may be a wait for a rank that is not seen from here.{lost}"
        return capitalised(
            f"{when}, a step {'took' if self.is_over else 'takes'} {duration(step_ns)} and not "
            f"{duration(step_ns - self.cost_ns)}. The added time is spent{on} "
            f"{cause.doing.replace('its ', 'the ')}{at(self.where)}.{lost}"
        )

    @property
    def advice(self) -> str:
        if self.lacks_ranks and self.cause == "collective":
            return (
                "To compare all ranks, give `ranktape watch` a folder or bucket that has them all."
            )
        if self.cause == "cpu":
            return self.shortage or NO_CORE.advice
        is_general = self.kind == "slowdown" and self.cause != "collective"
        return _SLOWDOWN_ADVICE if is_general else self._cause.advice

    def as_row(self) -> EpisodeRow:
        return EpisodeRow(
            id=self.id,
            kind=self.kind,
            attempt=self.attempt,
            ranks=self.ranks,
            hosts=self.hosts,
            cause=self.cause,
            where=self.where,
            summary=self.summary,
            advice=self.advice,
            since_step=self.since_step,
            last_step=self.last_step,
            start_s=self.start_ns / 1e9,
            end_s=self.end_ns / 1e9,
            is_over=self.is_over,
            cost_ms_per_step=self.cost_ns / 1e6,
            lost_s=self.lost_ns / 1e9,
            kept=self.kept,
        )

    def as_finding(self, run_ns: float) -> Finding:
        details = {
            "pattern": "episode",
            "since_step": self.since_step,
            "last_step": self.last_step,
            "hosts": self.hosts,
            "seconds": self.lost_ns / 1e9,
            "share_of_run": self.lost_ns / max(run_ns, 1),
        }
        evidence = [f"A few of those steps are kept in full, in the run's {self.kept}."]
        return Finding(
            self.kind,
            self.ranks,
            self.summary,
            self.advice,
            self.cause,
            self.cost_ns / 1e6,
            evidence if self.kept else [],
            details,
            self.where,
        )
