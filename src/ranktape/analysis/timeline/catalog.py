"""Numbers a timeline's names and tracks."""

import enum
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

_MAX_NAMES = 300_000
_NUMBER = re.compile(r"\d+")


class TrackGroup(enum.IntEnum):
    """Kinds of track. The queries have these numbers too."""

    STEPS = 0
    PHASES = 1
    COLLECTIVES = 2
    THREAD = 3
    PYTHON = 4  # the calls that a PyTorch trace has
    STREAM = 5
    NOTES = 6  # on a stream
    METRIC = 7
    SAMPLES = 8
    SWITCHES = 9  # when a thread ran, and when it was preempted


class TrackKey(NamedTuple):
    group: int
    a: int  # a thread, or a device
    b: int  # a stream, or what tells apart the tracks of metrics or of samples

    def __str__(self) -> str:
        return f"{self.group}.{self.a}.{self.b}"

    @classmethod
    def parse(cls, text: str) -> "TrackKey":
        return cls(*map(int, text.split(".")))


@dataclass
class Track:
    number: int
    key: TrackKey
    label: str = ""
    unit: str = ""
    depths: int = 1
    overview_depths: int = 0  # while an overview stands in for some of its events
    events: int = 0
    peak: float = 0
    is_zero: bool = True  # a metric that has had no other value
    is_minor: bool = True  # it has only OS calls and the like

    def described(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("number", "unit", "peak")},
            "depths": max(self.depths, self.overview_depths),
            "isZero": self.is_zero and self.key.group == TrackGroup.METRIC,
            "key": str(self.key),
            "group": TrackGroup(self.key.group).name.lower(),
        }


class Catalog:
    def __init__(self) -> None:
        self.names: list[tuple[str, str]] = []  # each with its category, which gives its colour
        self.tracks: list[Track] = []
        self.tracks_of: dict[int, dict[TrackKey, Track]] = defaultdict(dict)
        self._name_numbers: dict[tuple[str, str], int] = {}

    def name_number(self, name: str, category: str) -> int:
        if len(self.names) >= _MAX_NAMES and (name, category) not in self._name_numbers:
            name = _NUMBER.sub("#", name) if len(self.names) < 2 * _MAX_NAMES else "…"
        if (number := self._name_numbers.setdefault((name, category), len(self.names))) == len(
            self.names
        ):
            self.names.append((name, category))
        return number

    def track(self, process_id: int, key: TrackKey) -> Track:
        own = self.tracks_of[process_id]
        if key not in own:
            own[key] = Track(len(self.tracks), key)
            self.tracks.append(own[key])
        return own[key]
