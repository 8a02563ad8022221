"""The lanes of GPUs. A host's ranges time only the launching, and may be a step ahead.

So a kernel is in the phase that launched it, and a gap in the phase that kept the host meanwhile.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.timing import feeding, lanes
from ranktape.analysis.timing.exchanges import Exchanges
from ranktape.analysis.timing.feeding import CudaCalls
from ranktape.analysis.timing.gpu_work import Kind, Work
from ranktape.analysis.timing.lanes import Feeder, Label, Lane, Steps
from ranktape.ingest.alignment.calls import Calls
from ranktape.ingest.arrays import Numbers, nearest
from ranktape.ingest.training.intervals import Intervals, joined

_QUEUED_NS = 30_000  # a kernel that starts this soon after another was waiting for its stream
_EARLY_START_NS = 100_000  # by which a kernel may seem to start before the one that it awaits ends


def steps_on_gpu(steps: Steps, work: Work) -> Intervals:
    if steps.tid is None:
        return steps.spans
    bounds = (steps.spans.starts, steps.spans.ends)
    first_ns = work.launches.starts.min()
    return Intervals(*(np.maximum(it, work.done_by(it) * (it > first_ns)) for it in bounds))


@dataclass(frozen=True)
class GpuLaneMaker:
    steps: Steps
    phases: dict[str, Intervals]
    exchanges: Exchanges
    calls: slice
    work: Work
    cuda_calls: CudaCalls

    def make(self, process_id: int, rank: int | None) -> Lane:
        own, on_gpu = self.exchanges.calls[self.calls], steps_on_gpu(self.steps, self.work)
        compute = self.work.of(Kind.COMPUTE).merged()
        blocked = _blocked(Intervals(own.start_ns, own.end_ns), compute)
        called, ahead = _launch_times(own, self.work), _queued_behind(own)
        # A kernel that queued could have started once the compute launched before it was done.
        ready = np.where(
            ahead >= 0, np.minimum(own.start_ns, self.work.done_by(called)), own.start_ns
        )
        bounds = [on_gpu.starts, on_gpu.ends, ready, own.end_ns]
        feeder = None
        if self.work.has_launch.any() and self.steps.tid is not None:
            feeder = self._feeder(own, on_gpu, blocked, called)
            bounds += [feeder.launches.ends, feeder.waits.starts]

        cuts = lanes.cuts_of(*bounds)
        unexplained = Label.STARVED + lanes.OTHER if self.work.has_launch.any() else Label.HELD
        painted = lanes.paint(cuts, self._layers(compute, blocked), unexplained)
        strand = lanes.strand_of(on_gpu, self.steps, cuts, painted, ready)
        if feeder:
            strand.pieces[:, lanes.STARVED] = 0  # a replay has the host make the gaps again
        device = self.work.device
        return Lane(
            process_id,
            rank,
            device,
            self.steps,
            strand,
            self.calls,
            blocked,
            ahead,
            feeder,
        )

    def _layers(self, compute: Intervals, blocked: Intervals) -> Iterator[lanes.Layer]:
        work, phases = self.work, lanes.phase_layers(self.phases, Label.BUSY)
        middles = work.spans.starts + (work.spans.ends - work.spans.starts) // 2
        launched = work.launches.starts if work.has_launch.any() else middles
        labels = lanes.labels_at(launched, phases, Label.BUSY + lanes.OTHER)

        def by_phase(kind: Kind) -> Iterator[lanes.Layer]:
            for label in np.unique(labels[work.kinds == kind]):
                yield label, work.spans[(work.kinds == kind) & (labels == label)]

        yield from by_phase(Kind.COMPUTE)
        yield from lanes.blocked_layers(self.exchanges, self.calls, blocked)
        yield Label.IN_CALL, _blocked(work.of(Kind.COMMUNICATION), compute)
        yield from by_phase(Kind.COPY)
        gaps, launches = work.gaps()
        held = Intervals(np.maximum(gaps.starts, launches.ends), gaps.ends)
        yield Label.HELD, held[held.ends - held.starts > _QUEUED_NS]
        yield Label.BUSY + lanes.OTHER, held[held.ends > held.starts]
        yield from lanes.phase_layers(self.phases, Label.STARVED)

    def _feeder(self, own: Calls, on_gpu: Intervals, blocked: Intervals, called: Numbers) -> Feeder:
        work, steps = self.work, self.steps.spans
        waits, freed = feeding.waits_for_gpu(self.cuda_calls, work)
        unseen = blocked[~own.on_gpu]
        if len(waits) < len(steps) and not self.cuda_calls.always_wait.any():
            unseen = feeding.unrecorded_waits(work, blocked)
        waits, freed = joined(waits, unseen), np.append(freed, unseen.ends)

        step_ns = float(np.median(steps.ends - steps.starts))
        kept = feeding.thinned(waits.ends, step_ns, last=True)
        launched = Intervals(np.minimum(work.launches.ends, work.spans.starts), work.spans.starts)
        launched = launched[work.kinds != Kind.COMMUNICATION]
        launched = launched[feeding.thinned(launched.starts, step_ns)]
        launched = joined(launched, Intervals(steps.ends, on_gpu.ends))

        cuts = lanes.cuts_of(steps.starts, launched.starts, waits.ends[kept], called)
        layers: list[lanes.Layer] = [(Label.WAITING, waits), (Label.IN_CALL, self.cuda_calls.spans)]
        layers += lanes.phase_layers(self.phases, Label.BUSY)
        painted = lanes.paint(cuts, layers, Label.BUSY + lanes.OTHER)
        strand = lanes.strand_of(steps, self.steps, cuts, painted, called)
        return Feeder(strand, launched, Intervals(freed, waits.ends)[kept])


def _blocked(calls: Intervals, compute: Intervals) -> Intervals:
    """Only the stretch up to a call's end: after an earlier gap, the GPU went on without it."""
    early_ns = np.minimum(_EARLY_START_NS, (calls.ends - calls.starts) // 4)
    busy_until = np.append(-1, compute.ends)[np.searchsorted(compute.starts, calls.ends - early_ns)]
    return Intervals(busy_until.clip(calls.starts, calls.ends), calls.ends)


def _launch_times(calls: Calls, work: Work) -> Numbers:
    is_communication = work.kinds == Kind.COMMUNICATION
    if not is_communication.any():
        return calls.start_ns
    kernels = nearest(work.spans.starts[is_communication], calls.start_ns)
    launched = work.launches.starts[is_communication][kernels]
    return np.where(calls.on_gpu, np.minimum(launched, calls.start_ns), calls.start_ns)


def _queued_behind(calls: Calls) -> Numbers:
    """For each call, the one whose end let it start, or -1."""
    order = np.argsort(calls.end_ns)
    ahead = order[np.searchsorted(calls.end_ns[order], calls.start_ns, "right") - 1]
    gaps = calls.start_ns - calls.end_ns[ahead]
    is_queued = calls.on_gpu & (gaps >= 0) & (gaps < _QUEUED_NS)
    return np.where(is_queued & (calls.start_ns[ahead] < calls.start_ns), ahead, -1)
