"""Gathers a job's parts into one run: from the pods that answer, and else from their output."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from ranktape.kube.destination import search_for
from ranktape.kube.following import FollowedJob
from ranktape.kube.kubectl import Channel, Kubectl, PodSource, Unreachable
from ranktape.kube.pod_problems import delivery_failure
from ranktape.kube.pods import AT_ONCE, Pod
from ranktape.kube.reader import reader_like
from ranktape.runformat.files import write_json
from ranktape.runformat.naming import is_url
from ranktape.runformat.part import CONTAINERS_FILE, FACTS_FILE, Part, list_parts
from ranktape.transfer.bucket import BucketSource
from ranktape.transfer.copying import KeptCopier, copy_parts, whole_parts
from ranktape.transfer.folder_target import FolderTarget
from ranktape.transfer.items import Item, Source
from ranktape.transfer.storage import Storage
from ranktape.util.errors import RanktapeError
from ranktape.util.progress import Progress

_TRIES = 3
_FOLLOW_S, _LOOK_AGAIN_S, _TICK_S = 1.0, 3.0, 0.1


def _volume_of(pod: Pod) -> str:
    """A key for the pod's output volume. Claims may differ by pod, and folders by node."""
    mount, volume = pod.output_mount
    node = "hostPath" in volume and pod.raw["spec"].get("nodeName")
    return json.dumps([volume | {"name": ""}, mount.get("subPath"), node], sort_keys=True)


class Gathering:
    def __init__(self, kubectl: Kubectl, pods: list[Pod], run: Path, progress: Progress) -> None:
        self._kubectl, self._run, self._progress = kubectl, run, progress
        self._pods, self._place = pods, pods[0].place
        self._channels: dict[str, Channel] = {}
        self._from_pods: dict[str, set[str]] = {}  # parts, by the pod's UID
        self._finished: set[str] = set()  # the UIDs of pods that were heard to their end
        self._kept = KeptCopier(str(run))
        self._is_called_off = False
        self.failures: dict[str, str] = {}  # by pod: why something of it may be missing

    def gather(self, follow: bool, say: Callable[[str], None]) -> None:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            try:
                if follow:
                    self._follow(pool, FollowedJob(self._kubectl, self._pods, say))
                else:
                    list(pool.map(lambda pod: self._visit(pod, False), self._answering()))
                self._read_output()
            finally:
                self._is_called_off = True
                for channel in list(self._channels.values()):
                    channel.abort()
                pool.shutdown(cancel_futures=True)
                self._settle()

    def _follow(self, pool: ThreadPoolExecutor, job: FollowedJob) -> None:
        """Each pod is visited by itself, since one that is deleted may have only 2 s to answer."""
        visits: dict[str, tuple[float, Future[None]]] = {}
        looked_at = time.monotonic()
        while True:
            for pod in self._answering():
                began, visit = visits.get(pod.uid, (0, None))
                if visit and visit.done():
                    visit.result()
                is_urgent = pod.is_being_deleted and pod.uid in self._channels
                is_due = is_urgent or time.monotonic() > began + _FOLLOW_S
                if not visit or (visit.done() and is_due):
                    visits[pod.uid] = time.monotonic(), pool.submit(self._visit, pod, True)
            time.sleep(_TICK_S)
            is_awaited = any(
                pod.config and not pod.has_ended and pod.uid not in self._channels
                for pod in self._pods
            )
            if time.monotonic() > looked_at + (_FOLLOW_S if is_awaited else _LOOK_AGAIN_S):
                job.look()
                self._pods, looked_at = job.pods, time.monotonic()
                self._store_ends()
                if not job.goes_on():
                    break
        for visit in wait([visit for _, visit in visits.values()]).done:
            visit.result()

    def _answering(self) -> list[Pod]:
        return [pod for pod in self._pods if pod.can_answer and pod.uid not in self._finished]

    def _visit(self, pod: Pod, keep_open: bool) -> None:
        """Copies from one pod. While the channel is open, its sidecar waits before it exits."""
        for _ in range(_TRIES):
            if self._is_called_off:
                return
            if pod.uid not in self._channels:
                self._channels[pod.uid] = Channel(self._kubectl, pod.name)
            channel = self._channels[pod.uid]
            source = PodSource(channel)
            try:
                items = copy_parts(source, FolderTarget(self._run), progress=self._progress)
                self._kept.copy(source)
                channel.ask(
                    {"verb": "received", "parts": whole_parts(items), "is_over": source.is_over}
                )
            except (Unreachable, FileNotFoundError) as error:
                self.failures[pod.name] = str(error)
                self._from_pods.pop(pod.uid, None)
                self._channels.pop(pod.uid).close()
                continue
            self.failures.pop(pod.name, None)
            self._from_pods.setdefault(pod.uid, set()).update(item.part for item in items)
            if source.is_over:
                self._finished.add(pod.uid)
            if source.is_over or not keep_open:
                self._channels.pop(pod.uid).close()
            return

    def _read_output(self) -> None:
        """Reads the output, which also has the parts of deleted pods, and those evicted."""
        by_output: dict[tuple[str, str], list[Pod]] = {}
        for pod in self._pods:
            if pod.has_ended and pod.uid not in self._finished:
                self._from_pods.pop(pod.uid, None)  # the output may have more of it
            if (config := pod.config) and not (pod.is_gone and pod.phase == "Pending"):
                by_output.setdefault((config.output, _volume_of(pod)), []).append(pod)
        for number, ((output, _), pods) in enumerate(by_output.items()):
            unheard = [pod for pod in pods if pod.has_ended and pod.uid not in self._finished]
            if not output:
                lost = "it has ended, and it had no volume or URL to keep its trace"
                self.failures |= {pod.name: lost for pod in unheard if not self._has_end(pod)}
                continue
            if all(pod.phase == "Pending" for pod in pods) and not is_url(output):
                continue  # a reader could take the volume to a node that is not theirs
            if number and all(pod.has_ended and self._has_end(pod) for pod in pods):
                continue  # nodes may share what each mounts, and a reader takes long to start
            try:
                with self._source_for(output, pods) as source:
                    self._copy_own_parts(source)
            except (RanktapeError, FileNotFoundError) as error:
                self.failures |= {pod.name: str(error).rstrip(".") for pod in unheard}
            else:
                self.failures = {
                    name: why
                    for name, why in self.failures.items()
                    if not any(pod.name == name and self._parts_of(pod) for pod in pods)
                }
                self.failures |= {
                    pod.name: pod.warning
                    for pod in unheard
                    if (pod.warning and not self._parts_of(pod))
                    or (delivery_failure(pod.raw) and not self._has_end(pod))
                }

    @contextlib.contextmanager
    def _source_for(self, output: str, pods: list[Pod]) -> Iterator[Source]:
        folder, glob = search_for(output, self._place.job, pods[0].namespace)
        if is_url(output):
            yield BucketSource(Storage(folder), glob or "*")
            return
        with contextlib.ExitStack() as stack:
            gone = self._finished
            live = [
                pod
                for pod in pods
                if pod.can_answer and pod.uid not in gone and pod.name not in self.failures
            ]
            name = (
                live[0].name if live else stack.enter_context(reader_like(self._kubectl, pods[0]))
            )
            channel = stack.enter_context(contextlib.closing(Channel(self._kubectl, name)))
            yield PodSource(channel, folder, glob)

    def _copy_own_parts(self, source: Source) -> None:
        """Other jobs may share the output."""

        def is_own(facts: Item) -> bool:
            with contextlib.suppress(ValueError, TypeError, KeyError):
                job = json.loads(source.read(facts, facts.pieces[0]))["pod_job"]
                return bool(job == self._place.name)
            return False

        def own(items: list[Item]) -> list[Item]:
            taken = set().union(*self._from_pods.values())
            others = [item for item in items if item.part not in taken]
            parts = {
                item.part
                for item in others
                if item.name == f"{item.part}/{FACTS_FILE}" and is_own(item)
            }
            return [item for item in others if item.part in parts]

        copy_parts(source, FolderTarget(self._run), own, self._progress)
        names = {part.path.name for part in self.parts()}
        self._kept.copy(source, lambda items: [item for item in items if item.part in names])

    def parts(self) -> list[Part]:
        """The job's, of those that have been collected."""
        found = list_parts(self._run) if (self._run / "parts").is_dir() else []
        return [part for part in found if part.facts and part.facts.pod_job == self._place.name]

    def _parts_of(self, pod: Pod) -> list[Part]:
        return [part for part in self.parts() if part.facts and part.facts.pod_uid == pod.uid]

    def _has_end(self, pod: Pod) -> bool:
        parts = self._parts_of(pod)
        return bool(parts) and all(part.end for part in parts)

    def _store_ends(self) -> None:
        """A pod's status has only the last two ends of each container, so they are added up."""
        ends = {pod.uid: pod.container_ends() for pod in self._pods}
        for part in self.parts() if any(ends.values()) else ():
            path, known = part.path / CONTAINERS_FILE, []
            with contextlib.suppress(OSError, ValueError):
                known = list(json.loads(path.read_bytes()))
            if part.facts and (
                new := [row for row in ends.get(part.facts.pod_uid, ()) if row not in known]
            ):
                write_json(path, known + new)

    def _settle(self) -> None:
        self._store_ends()
        alive, target = (
            {pod.uid for pod in self._pods if not pod.has_ended},
            FolderTarget(self._run),
        )
        for part in self.parts():
            target.mark(part.path.name, is_over=not part.facts or part.facts.pod_uid not in alive)
