"""Where a pod's parts go so that they outlive it: a volume, object storage, or nowhere."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from ranktape.kube.layout import OUTPUT, OUTPUT_VOLUME
from ranktape.kube.objects import Object, listed, mapping
from ranktape.kube.settings import Settings
from ranktape.runformat.naming import is_url, run_folder
from ranktape.transfer.names import named_within, refuse_misspelt_url
from ranktape.util.errors import RanktapeError

_DEFAULT_NAME = "{JOB}"
# nsys's patterns, and those of NVIDIA's injector.
_PATTERN = re.compile(r"%q?\{(\w+)\}|\{([A-Z_]+)\}|%([hpn%])")
_READ_ONLY_KINDS = {"configMap", "secret", "downwardAPI", "projected", "image"}
_DELETED_WITH_POD = {"emptyDir", "ephemeral"}


@dataclass(frozen=True)
class Destination:
    name: str = ""  # a URL, or a path in the sidecar; its patterns are expanded in the pod
    mount: Object | None = None
    added_volume: Object | None = None


def destination_for(
    output: str | None, settings: Settings, spec: Object, recorded: list[Object]
) -> Destination:
    refuse_misspelt_url(output or "")
    if output and is_url(output):
        return Destination(named_within(output, _DEFAULT_NAME))
    own = [mount for row in recorded for mount in listed(row, "volumeMounts")]
    mount, name = _find_mount(output, settings, own)
    if mount is None:
        return Destination()
    present = listed(spec, "volumes")
    # A StatefulSet's template mounts its volumeClaimTemplates without listing them.
    present += [{"name": it["name"]} for it in own]
    volume = _find_volume(mount["name"], present + settings.volumes, bool(settings.volume))
    if _READ_ONLY_KINDS & volume.keys():
        raise RanktapeError(f"the volume {volume['name']} cannot be written. Choose another.")
    if _DELETED_WITH_POD & volume.keys():
        return Destination()  # nor may a copy fill it, which could have the pod evicted
    placed = {"name": volume["name"], "mountPath": str(OUTPUT)}
    placed |= {"subPath": mount["subPath"]} if mount.get("subPath") else {}
    return Destination(f"{OUTPUT}/{name}", placed, None if volume in present else volume)


def _find_volume(name: str, volumes: list[Object], may_be_claim: bool) -> Object:
    """A claim that the pod has is not added again, at which some drivers hang."""
    named = [volume for volume in volumes if volume["name"] == name]
    claims = [
        volume
        for volume in volumes
        if mapping(volume, "persistentVolumeClaim").get("claimName") == name
    ]
    if not named and not may_be_claim:
        raise RanktapeError(f"no volume is called {name}. Add it to profile.volumes.")
    added = {"name": OUTPUT_VOLUME, "persistentVolumeClaim": {"claimName": name}}
    return [*named, *claims, added][0]


def _find_mount(
    output: str | None, settings: Settings, own: list[Object]
) -> tuple[Object | None, str]:
    name = posixpath.normpath(
        output + (_DEFAULT_NAME if output.endswith("/") else "") if output else _DEFAULT_NAME
    )
    path = PurePosixPath(name)
    usable = [
        row for row in settings.mounts + own if not row.get("readOnly") and "subPathExpr" not in row
    ]
    for mount in sorted(usable, key=lambda row: -len(row["mountPath"])):
        if path.is_relative_to(mount["mountPath"]):
            below = path.relative_to(mount["mountPath"])
            return mount, str(below) if below.parts else _DEFAULT_NAME
    if settings.volume:
        return {"name": settings.volume}, path.name if name.startswith(("/", "..")) else name
    if settings.mounts and not name.startswith(("/", "..")):
        return settings.mounts[0], name
    return None, ""


def expanded(name: str, values: Mapping[str, str]) -> str:
    """The run's path or URL. An unknown pattern stays as it is."""
    text = _PATTERN.sub(lambda it: values.get(it[1] or it[2] or f"%{it[3]}", it[0]), name)
    folder, _, last = text.rpartition("/")
    return f"{folder}/{run_folder(last)}"


def search_for(name: str, job: str, namespace: str) -> tuple[str, str]:
    """A folder and a glob for runs in it, since a reader does not know every pod's values."""
    known = {"JOB": job, "NAMESPACE": namespace, "%%": "%"}
    text = _PATTERN.sub(lambda it: known.get(it[1] or it[2] or f"%{it[3]}", "*"), name)
    run = expanded(re.sub(r"\*+", "*", text), {})
    if "*" not in run:
        return run, ""
    folder = run[: run.index("*")].rpartition("/")[0]
    return folder, run[len(folder) + 1 :]
