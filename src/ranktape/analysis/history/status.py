"""How a monitored job stands at one moment, for `watch` and the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from ranktape.analysis.report import EpisodeRow, HistoryFacts


class OpenFinding(TypedDict):
    """What an episode and a hang or death have in common."""

    kind: str
    ranks: list[int]
    cause: str
    summary: str


@dataclass(frozen=True)
class Status:
    history: HistoryFacts | None  # None before the second step
    stop: OpenFinding | None  # the hang or death that still holds
    has_ended: bool
    time_s: float  # since 1970
    growths: Sequence[OpenFinding] = ()

    @property
    def open_episodes(self) -> list[EpisodeRow]:
        episodes = self.history["episodes"] if self.history else []
        return [episode for episode in episodes if not episode["is_over"]]

    @property
    def open_findings(self) -> list[OpenFinding]:
        return [*([self.stop] if self.stop else []), *self.open_episodes, *self.growths]
