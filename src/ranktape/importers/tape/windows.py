"""When a tape was recording: its windows, less what a bounded tape has written over."""

from dataclasses import dataclass, field

from ranktape.arrays.intervals import Stretch
from ranktape.runformat.tape_format import ChunkHeader
from ranktape.util.times import NEVER


@dataclass
class Windows:
    born_ns: int  # when the recorder was loaded
    edges: list[tuple[str, int]] = field(default_factory=list)  # `opened`, `asked` or `closed`
    horizon_ns: int = 0  # what ended earlier is dropped
    was_full: bool = False  # and not merely asked to keep so much
    started_ns: int = NEVER  # a Python's start, from which its stacks are sampled

    @property
    def is_partial(self) -> bool:
        return bool(self.edges or self.horizon_ns)

    @property
    def first_ns(self) -> int:
        return min(self.born_ns, self.started_ns)

    @property
    def dropped_events(self) -> bool:
        """Whether more was dropped than the stacks from before the first window."""
        edge, time_ns = self.edges[0] if self.edges else ("closed", NEVER)
        if edge == "closed" and time_ns:
            return self.horizon_ns > 0
        openings = [time_ns for edge, time_ns in self.edges if edge == "opened"]
        return self.horizon_ns > min(openings, default=NEVER)

    def stretches(self) -> list[Stretch]:
        """The last has no end unless its window closed."""
        found: list[Stretch] = []
        first = self.edges[0] if self.edges else ("closed", NEVER)
        opened = self.first_ns if first[0] == "closed" and first[1] else None
        asked = None
        for edge, time_ns in [*self.edges, ("closed", NEVER)]:
            if edge == "opened" and opened is None:
                opened, asked = time_ns, None
            elif edge == "asked":
                asked = asked or time_ns
            elif edge == "closed" and opened is not None:
                if opened < self.horizon_ns:
                    opened, asked = self.horizon_ns, None
                if opened <= time_ns:
                    found.append(
                        Stretch(opened, time_ns, opened if opened <= self.born_ns else asked)
                    )
                opened = None
        return found

    def last_close_ns(self) -> int:
        return max((time_ns for edge, time_ns in self.edges if edge == "closed"), default=0)


def sealed_last_of_the_lost(headers: list[ChunkHeader], *also_replaced: int) -> int | None:
    """In ticks. Chunks are reused in the order of their sealing, which their successors record."""
    replaced = {*(header.replaced for header in headers), *also_replaced} - {0}
    return max(
        (
            chunk_header.opened_ticks
            for chunk_header in headers
            if chunk_header.previous in replaced
        ),
        default=None,
    )
