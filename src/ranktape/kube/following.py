"""A job's pods as they come and go, for `collect --follow`."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from ranktape.kube.kubectl import Kubectl
from ranktape.kube.owners import Owner, has_finished, owner_of, topmost
from ranktape.kube.pods import Pod
from ranktape.util.errors import RanktapeError

# A Job waits 10 s before it replaces a pod, and twice as long after each further failure.
_FIRST_RETRY_S, _LONGEST_RETRY_S, _MARGIN_S = 10, 360, 10


class FollowedJob:
    def __init__(self, kubectl: Kubectl, pods: list[Pod], say: Callable[[str], None]) -> None:
        self._kubectl, self._say, self._name = kubectl, say, pods[0].place.name
        self._pods = {pod.uid: pod for pod in pods}
        self._owners: dict[Owner, Owner] = {}  # the topmost, by a pod's own
        self._alive_at = time.monotonic()
        self._said = ""
        self._find_owners()

    @property
    def pods(self) -> list[Pod]:
        """Also those that have been deleted, as they were last described."""
        return list(self._pods.values())

    def look(self) -> None:
        with contextlib.suppress(RanktapeError):  # the API server may come back
            found = [pod for pod in map(Pod, self._kubectl.pods()) if pod.place.name == self._name]
            gone = {uid: replace(pod, is_gone=True) for uid, pod in self._pods.items()}
            self._pods = gone | {pod.uid: pod for pod in found}
            self._find_owners()

    def _find_owners(self) -> None:
        """Early, since one that is deleted no longer tells whose it was."""
        for owner in {owner_of(pod.raw) for pod in self.pods} - self._owners.keys():
            if owner:
                self._owners[owner] = topmost(self._kubectl, owner)

    def goes_on(self) -> bool:
        if any(pod.config and not pod.has_ended for pod in self.pods):
            self._alive_at, self._said = time.monotonic(), ""
            return True
        return any(map(self._may_make_pods, set(self._owners.values())))

    def _may_make_pods(self, owner: Owner) -> bool:
        waited_s = time.monotonic() - self._alive_at
        try:
            if has_finished(owner.described(self._kubectl)):
                return False
            if waited_s > _FIRST_RETRY_S / 2:  # it takes a moment to see its pods' ends
                self._say_once(f"waiting for new pods, since {owner} has not finished.")
            return True
        except RanktapeError as error:
            failures = sum(pod.phase != "Succeeded" for pod in self.pods)
            most_s = min(_FIRST_RETRY_S * 2 ** max(failures - 1, 0), _LONGEST_RETRY_S) + _MARGIN_S
            self._say_once(
                f"waiting {most_s} s for new pods, since it is unknown whether {owner} has "
                f"finished: {str(error).rstrip('.')}."
            )
            return waited_s < most_s

    def _say_once(self, text: str) -> None:
        if not self._said:
            self._said = text
            self._say(text)
