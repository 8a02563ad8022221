"""The sidecar's session. Its job began without it, and goes on if it dies."""

import contextlib
import os
import signal
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ranktape.kube import layout
from ranktape.kube.pod.disk_quota import DiskQuota, is_short_of_memory
from ranktape.kube.pod.monitor import monitor_pod
from ranktape.kube.pod.pod_info import PodInfo
from ranktape.kube.pod.state import State, has_live_tapes
from ranktape.kube.pod.variables import pod_variables
from ranktape.record.collection import Collection, Say
from ranktape.record.control import Control
from ranktape.record.forked_call import Background
from ranktape.record.plan import CollectionOptions, Monitoring, Plan
from ranktape.record.process_tree import with_descendants
from ranktape.record.schedule import Schedule
from ranktape.record.session import Session
from ranktape.record.sessions import Mailbox, Message
from ranktape.runformat.files import write_json
from ranktape.runformat.identity import Identity
from ranktape.runformat.part import END_FILE, FACTS_FILE, GPU_METRICS, WAITING_FILE, Part, PartFacts

SESSION_NAME = "pod"

_FIRST_FACTS = layout.OWN / FACTS_FILE
_LAST_WORDS_S = 20  # for the monitor, of a grace period that is 30 s by default
_QUOTA_PERIOD_S = 5
_JOBS_DEATH_S = 1


class _Unreachable:
    """The job is in another container, where no window's end can harm it."""

    pid = 0

    def signal_all(self, number: int) -> None:
        pass


class PodSession(Session):
    def __init__(self, pod: PodInfo, say: Say) -> None:
        self._pod, self._state, self._quota = pod, State.load(), DiskQuota(pod.config.size_bytes)
        self._gpus: dict[str, str] = {}
        self._lifeline = Background(signal.pause)  # the samplers end when it does
        plan = Plan(pod.asked.collecting, SESSION_NAME)
        if pod.config.monitors:
            plan = replace(
                plan,
                monitoring=Monitoring(pod.config.on_finding or None, pod.asked.full_steps),
                stall_after_s=pod.asked.stall_after_s,
                finish_timeout_s=_LAST_WORDS_S,
            )
        self._bounded_at = 0.0
        facts, monitor = self._first_facts(), partial(monitor_pod, pod)
        super().__init__(plan, _Unreachable(), facts, self._gpus, say, None, None, None, monitor)
        self.recording_variables = pod_variables(pod, self._state.part)

    def _first_facts(self) -> PartFacts:
        """The first part's facts, from a copy, since that part may be cancelled or evicted."""
        if not _FIRST_FACTS.exists():
            facts = Part(layout.RUN / "parts" / self._state.part).facts
            assert facts
            if reasons := refusals():
                why = {"pod_cannot_record": f"{self._pod.name} ({reasons})"}
                facts = replace(facts, diagnostics=facts.diagnostics | why)
            write_json(_FIRST_FACTS, asdict(facts))
        facts = Part(layout.OWN).facts
        assert facts
        return replace(
            facts,
            gpu_sources=[
                gpu_source for gpu_source in facts.gpu_sources if gpu_source != GPU_METRICS
            ],
        )

    def tick(self) -> None:
        super().tick()
        if self._plan.monitoring and time.monotonic() > self._bounded_at + _QUOTA_PERIOD_S:
            self._bounded_at = time.monotonic()
            with contextlib.suppress(OSError):
                self._quota.bound_monitored(layout.RUN)
        # A look at many ranks' tapes could get the container killed, which a Job may count.
        if self._monitor and not self._monitor.is_done() and is_short_of_memory():
            for child in with_descendants([self._monitor.pid])[1:]:
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)

    def _make_control(self, mailbox: Mailbox) -> Control:
        return Control(layout.CONTROL, None)

    def _begin(self) -> None:
        state, part = self._state, Part(layout.RUN / "parts" / self._state.part)
        assert self.control
        if not part.facts or (part.end and part.end.job_goes_on):
            self.control.close()
            self.control.direct(None, None)
            return
        (part.path / END_FILE).unlink(missing_ok=True)
        facts = replace(part.facts, diagnostics=self._facts.diagnostics)
        self.collection = Collection(state.options, facts, self._gpus, self._say, state.part)
        state.began_ns = state.began_ns or time.time_ns()
        state.save()
        age_s = max(time.time_ns() - state.began_ns, 0) / 1e9
        self._schedule = Schedule(state.options, self.control, age_s)

    def _make_collection(self, options: CollectionOptions, facts: PartFacts) -> Collection:
        # The sidecar has no GPU, which says nothing of the job.
        facts = replace(facts, has_gpu_driver=True)
        collection = super()._make_collection(self._quota.fitted(options), facts)
        (collection.part.path / "tapes").mkdir()
        return collection

    def _obey(self, token: str, request: Message) -> None:
        """Each `kube start` is a job of its own in the run, as each `start` is elsewhere."""
        if request.get("recording") and self.control and not self.control.is_open:
            key = f"{self._pod.job_key or 'kubernetes'} {request['recording']}"
            self._facts = replace(self._facts, identity=Identity(job_key=key, key_is_given=True))
        super()._obey(token, request)

    def _start(self, options: CollectionOptions) -> Path:
        bound = self.collection and self.collection.options.most_bytes
        if bound and self._schedule and not self._schedule.has_opened:
            options = replace(options, most_bytes=min(options.most_bytes or bound, bound))
        options = replace(options, cpu_hz=0, context_switches=False)
        run = super()._start(replace(options, output=None, exports=(), stats=False))
        collection = self.collection
        assert collection
        collection.facts = replace(
            collection.facts, identity=self._facts.identity, start_ns=time.time_ns()
        )
        collection.part.create(collection.facts, None)
        (collection.part.path / WAITING_FILE).unlink(missing_ok=True)
        self._state = replace(
            self._state,
            part=collection.part.path.name,
            options=collection.options,
            began_ns=time.time_ns(),
        )
        self._state.save()
        return run

    def _start_samplers(self, collection: Collection, is_due: bool) -> None:
        if self._schedule and self._schedule.has_opened:
            (collection.part.path / WAITING_FILE).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            given = layout.SEEN.read_bytes()[:4096].decode(errors="replace")
            self._gpus["CUDA_VISIBLE_DEVICES"] = given
            if is_due:
                collection.start_samplers(
                    self.recording_variables,
                    True,
                    self._lifeline.pid,
                    str(layout.NVML_SOCKET),
                    self._pod.config.most_gpus,
                )

    def _report(self, recording: object) -> None:
        """One pod's part makes no report."""

    @property
    def growth_bytes(self) -> int:
        """What the tapes may still take."""
        page = self.control.page if self.control and self.collection else None
        return max(page.most_bytes - page.used_bytes, 0) if page else 0

    def finish(self) -> None:
        self._lifeline.signal(signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._lifeline.pid, 0)
        # At the end of a grace period the job is killed just as the sidecar is told, 2 s before it
        # is killed too. A tape that is still held would be copied as that of a running process.
        deadline = time.monotonic() + _JOBS_DEATH_S
        while has_live_tapes() and time.monotonic() < deadline:
            time.sleep(_JOBS_DEATH_S / 50)
        if self._housekeeper:
            self._housekeeper.signal(signal.SIGKILL)
        self.end(0, could_start=True)


def refusals() -> str:
    """What the probes found wrong with the job's images."""
    return "; ".join(
        f"{path.name.removeprefix(layout.REFUSAL_PREFIX)}: {_gist(path)}"
        for path in sorted(layout.TOOLS.glob(layout.REFUSAL_PREFIX + "*"))
    )


def _gist(reason: Path) -> str:
    line = reason.read_text(errors="replace").partition("\n")[0]
    return line.removeprefix(f"{layout.LIBRARIES}/ranktape-trial: ")[:300] or "its linker crashed"
