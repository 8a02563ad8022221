"""Whether a job's controller may still make pods, as for a retry or after a suspension."""

import json
from dataclasses import dataclass

from ranktape.kube.kubectl import Kubectl
from ranktape.kube.objects import Object, listed, mapping
from ranktape.util.errors import RanktapeError

# The API groups of controllers that say when they have finished, or that never do.
_KNOWN_GROUPS = (
    *("batch", "apps", "kubeflow.org", "trainer.kubeflow.org", "jobset.x-k8s.io"),
    *("batch.volcano.sh", "leaderworkerset.x-k8s.io"),
)
_FINISHED = ("Complete", "Completed", "Succeeded", "Failed", "Aborted", "Terminated")
# What these make next is another job.
_OF_MANY_JOBS = ("CronJob", "Deployment")


@dataclass(frozen=True)
class Owner:
    group: str
    kind: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    def described(self, kubectl: Kubectl) -> Object:
        """Empty if it has been deleted."""
        if self.group not in _KNOWN_GROUPS:
            raise RanktapeError("its kind is not known")
        resource = f"{self.kind}.{self.group}/{self.name}"
        found = json.loads(kubectl.run("get", resource, "--ignore-not-found", "-o=json") or "{}")
        return dict(found) if mapping(found, "metadata").get("uid") == self.uid else {}


def owner_of(described: Object) -> Owner | None:
    for owner in listed(described, "metadata", "ownerReferences"):
        if owner.get("controller") and owner["kind"] not in _OF_MANY_JOBS:
            group = owner["apiVersion"].rpartition("/")[0]
            return Owner(group, owner["kind"], owner["name"], owner["uid"])
    return None


def topmost(kubectl: Kubectl, owner: Owner) -> Owner:
    """A JobSet replaces a Job that has failed. An unknown kind may be a pipeline of many jobs."""
    seen = {owner}
    try:
        while (above := owner_of(owner.described(kubectl))) and above not in seen:
            if above.group not in _KNOWN_GROUPS:
                break
            seen.add(owner := above)
    except RanktapeError:
        pass  # it is asked again, and the failure told, when the pods have ended
    return owner


def has_finished(described: Object) -> bool:
    if not described or "deletionTimestamp" in mapping(described, "metadata"):
        return True
    conditions = listed(described, "status", "conditions")
    return (
        any(it.get("type") in _FINISHED and it.get("status") == "True" for it in conditions)
        or mapping(described, "status", "state").get("phase") in _FINISHED  # Volcano's
        or mapping(described, "spec").get("replicas") == 0
    )
