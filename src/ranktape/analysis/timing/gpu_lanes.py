"""The lanes of GPUs. A host's ranges time only the launching, and may be a step ahead.

So a kernel is in the phase that launched it, and a gap in the phase that kept the host meanwhile.
"""

from collections.abc import Iterator

import numpy as np

from ranktape.analysis.timing import lanes
from ranktape.analysis.timing.exchanges import Exchanges
from ranktape.analysis.timing.gpu_work import Kind, Work
from ranktape.analysis.timing.lanes import Label, Lane, Steps
from ranktape.ingest.training.intervals import Intervals


def steps_on_gpu(steps: Steps, work: Work) -> Intervals:
    if steps.tid is None:
        return steps.spans
    return Intervals(work.done_by(steps.spans.starts), work.done_by(steps.spans.ends))


def gpu_lane(
    process_id: int,
    steps: Steps,
    phases: dict[str, Intervals],
    exchanges: Exchanges,
    calls: slice,
    work: Work,
    in_cuda: Intervals,
) -> Lane:
    own = exchanges.calls[calls]
    spans = Intervals(own.start_ns, own.end_ns)
    compute = work.of(Kind.COMPUTE).merged()
    blocked = _blocked(spans, compute)
    busy_phases = lanes.phase_layers(phases, Label.BUSY)
    labels = lanes.labels_at(work.launches.starts, busy_phases, Label.BUSY + lanes.OTHER)

    def by_phase(kind: Kind) -> Iterator[lanes.Layer]:
        for label in np.unique(labels[work.kinds == kind]):
            yield label, work.spans[(work.kinds == kind) & (labels == label)]

    def layers() -> Iterator[lanes.Layer]:
        yield from by_phase(Kind.COMPUTE)
        yield from lanes.blocked_layers(exchanges, calls, blocked)
        yield Label.IN_CALL, _blocked(work.of(Kind.COMMUNICATION), compute)
        yield from by_phase(Kind.COPY)
        gaps, launches = work.gaps(work.kinds == Kind.COMPUTE)
        held = Intervals(np.maximum(gaps.starts, launches.ends), gaps.ends)
        yield Label.HELD, held[held.ends > held.starts]
        yield from lanes.phase_layers(phases, Label.STARVED)

    on_gpu = steps_on_gpu(steps, work)
    cuts = lanes.cuts_of(on_gpu, spans)
    painted = lanes.paint(cuts, layers(), Label.STARVED + lanes.OTHER)
    host = None
    if work.has_launch.any() and steps.tid is not None:
        bounds = lanes.cuts_of(steps.spans)
        waits = [(Label.IN_CALL, in_cuda), (Label.IN_CALL, blocked[~own.on_gpu])]
        on_host = lanes.paint(bounds, [*waits, *busy_phases], Label.BUSY + lanes.OTHER)
        host = lanes.by_step(bounds, on_host, steps.spans)[:, : len(lanes.WORK)]
    times, pieces = lanes.by_step(cuts, painted, on_gpu), lanes.as_pieces(painted)
    between = lanes.between_steps(cuts, painted, on_gpu, steps)
    return Lane(
        process_id, work.device, steps, on_gpu, times, host, calls, blocked, cuts, pieces, between
    )


def _blocked(calls: Intervals, compute: Intervals) -> Intervals:
    """Only the stretch up to a call's end: after an earlier gap, the GPU went on without it."""
    busy_until = np.append(-1, compute.ends)[np.searchsorted(compute.starts, calls.ends)]
    return Intervals(busy_until.clip(calls.starts, calls.ends), calls.ends)
