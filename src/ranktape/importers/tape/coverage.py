"""What a tape's damage cost: which chunks, and which intervals of the process."""

from ranktape.importers.tape.facts import Tape
from ranktape.runformat.tape_format import CHUNK_ALIGNMENT, Role
from ranktape.util.times import NEVER

NO_LOSS = -1


def _losses(tape: Tape) -> list[tuple[range, int]]:
    """For each damaged span, the sequence numbers it may have held and the earliest it began."""
    lost_facts = {chunk.offset for chunk in tape.lost_chunks if chunk.header.role == Role.FACTS}
    headers = [(chunk.offset, chunk.header) for chunk in tape.index.chunks]
    losses = []
    for start, end in tape.damaged_spans:
        # A tape opens with a chunk of facts.
        is_first_chunk = start == 0 and any(o == end and h.role == Role.FACTS for o, h in headers)
        if start % CHUNK_ALIGNMENT or start in lost_facts or is_first_chunk:
            continue
        before = [header for offset, header in headers if offset <= start]
        after = next((header.sequence for offset, header in headers if offset >= end), NEVER)
        began_ns = tape.clock.time_of(before[-1].opened_ticks) if before else tape.process.start_ns
        is_known = any(offset == start for offset, _ in headers)
        first = before[-1].sequence + (not is_known) if before else 0
        losses.append((range(first, first + 1 if is_known else after), began_ns))
    return losses


def last_lost_sequence(tape: Tape) -> int:
    """A range last seen open before this chunk may have ended where we cannot see."""
    if tape.stopped_ns is not None or (tape.file.partial_copy and not tape.file.alive):
        return NEVER
    return max((sequences.stop - 1 for sequences, _ in _losses(tape)), default=NO_LOSS)


def stale_sequences(tape: Tape) -> list[int]:
    """Old chunks that the ring passed over. What is open in them ended in chunks now gone."""
    headers = [chunk.header for chunk in tape.index.chunks]
    newest_gone = max((chunk_header.replaced for chunk_header in headers), default=0)
    return [
        chunk_header.sequence
        for chunk_header in headers
        if chunk_header.sealed and chunk_header.sequence < newest_gone
    ]


def covered_intervals(tape: Tape) -> list[tuple[int, int]]:
    intact = _intact_intervals(tape)
    if not tape.windows.is_partial:
        return intact
    # A window was open from its opening, though the tape begins only with its first event.
    if intact and intact[0][0] == tape.process.start_ns:
        intact[0] = tape.windows.first_ns, intact[0][1]
    both = [
        (max(stretch.start_ns, start), min(stretch.end_ns, end))
        for stretch in tape.windows.stretches()
        for start, end in intact
    ]
    return [(start, end) for start, end in both if start <= end]


def _intact_intervals(tape: Tape) -> list[tuple[int, int]]:
    """A lost chunk leaves a gap until its thread's next chunk, or else to the end."""
    start_ns, end_ns = tape.process.start_ns, tape.stopped_ns or tape.process.last_seen_ns
    intervals = []
    for sequences, began_ns in _losses(tape):
        following = [c.header for c in tape.index.chunks if c.header.previous in sequences]
        resumed_ns = max((tape.clock.time_of(h.opened_ticks) for h in following), default=NEVER)
        if began_ns > start_ns:
            intervals.append((start_ns, min(began_ns, end_ns)))
        start_ns = max(start_ns, resumed_ns)
    return [(start, end) for start, end in [*intervals, (start_ns, end_ns)] if start <= end]
