"""The registry of findings: the modules that detect them, and what each kind of finding is like.

A detector is a module with `KINDS`, a sequence of `FindingKind`, and `find(analysis)`, which yields
its findings. Every output takes a kind's looks from here, so none needs to know it by name.
"""

import enum
import functools
import importlib
from dataclasses import dataclass
from types import ModuleType

# Faults are given by gravity and then by cost, and notes in this order.
DETECTORS = [
    "ranktape.analysis.detectors.failures",
    "ranktape.analysis.detectors.memory",
    "ranktape.analysis.detectors.snapshots",
    "ranktape.analysis.detectors.stragglers",
    "ranktape.analysis.detectors.late_ranks",
    "ranktape.analysis.detectors.parameter_servers",
    "ranktape.analysis.detectors.slow_links",
    "ranktape.analysis.detectors.slowdowns",
    "ranktape.analysis.detectors.episodes",
    "ranktape.analysis.detectors.restarts",
    "ranktape.analysis.detectors.normal_pauses",
    "ranktape.analysis.detectors.core_waits",
]


class Tone(enum.Enum):
    """How a conclusion is coloured."""

    PLAIN = enum.auto()
    GOOD = enum.auto()
    WARNING = enum.auto()
    ERROR = enum.auto()


class OpensAt(enum.Enum):
    """Where the timeline opens for a fault."""

    SLOW_STEP = enum.auto()  # a typical one of the steps in `details["steps"]`, or else of all
    STOP = enum.auto()  # where the job stood still


@dataclass(frozen=True)
class FindingKind:
    name: str  # a finding's `kind`
    title: str
    gravity: int = 0  # 0 for a note. The gravest fault becomes the verdict.
    tone: Tone = Tone.PLAIN
    opens_at: OpensAt = OpensAt.SLOW_STEP
    explains_stall: bool = False  # a note on normal work, for which a running job may stand still
    is_verdict: bool = False  # a note that says all that the input can show
    ends_verdict: bool = False  # a note without which a verdict of no fault would mislead

    @property
    def is_fault(self) -> bool:
        return self.gravity > 0


# What the verdict is when there is no fault.
BALANCED = FindingKind("balanced", "Balanced", tone=Tone.GOOD)
BADPUT = FindingKind("badput", "Time is lost", tone=Tone.WARNING)
SINGLE = FindingKind("single", "One rank")
UNKNOWN = FindingKind("unknown", "Cannot tell")
EMPTY = FindingKind("empty", "Empty")


def detectors() -> list[ModuleType]:
    return [importlib.import_module(name) for name in DETECTORS]


def kind_named(name: str) -> FindingKind:
    kinds = _kinds(tuple(DETECTORS))
    if name not in kinds:
        raise LookupError(f"no detector has the kind {name!r}. Add it to its module's KINDS.")
    return kinds[name]


@functools.cache
def _kinds(modules: tuple[str, ...]) -> dict[str, FindingKind]:
    found = [kind for name in modules for kind in importlib.import_module(name).KINDS]
    return {kind.name: kind for kind in (BALANCED, BADPUT, SINGLE, UNKNOWN, EMPTY, *found)}
