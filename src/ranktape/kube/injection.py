"""Changes a pod so that it records. Its own containers get mounts, and nothing else."""

import copy
from dataclasses import dataclass

from ranktape.kube import layout
from ranktape.kube.containers import added_containers, added_volumes, preload_list
from ranktape.kube.destination import destination_for
from ranktape.kube.objects import Object, listed, mapping
from ranktape.kube.patterns import directives_for
from ranktape.kube.quantities import amount
from ranktape.kube.settings import ReadFlags, Settings
from ranktape.kube.sidecar_config import SidecarConfig
from ranktape.util.errors import RanktapeError

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_PROXIES = ("istio-proxy", "linkerd-proxy")  # service meshes may put theirs first
_PRELOAD_FILE = "/etc/ld.so.preload"
_ONLY_IN_POD = (
    "its trace is kept only while it runs. Use `ranktape kube collect --follow`, or give it the "
    "annotation ranktape/volume or an -o URL."
)


@dataclass(frozen=True)
class Injected:
    pod: Object
    warnings: list[str]


def is_injected(pod: Object) -> bool:
    return any(it.get("name") == layout.SIDECAR for it in listed(pod, "spec", "initContainers"))


def has_opted_out(pod: Object) -> bool:
    labels = mapping(pod, "metadata", "labels")
    return any(labels.get(name) == "disabled" for name in layout.ENABLING_LABELS)


def inject(given: Object, defaults: Settings, read_flags: ReadFlags) -> Injected:
    """`given` is a pod or a pod's template, and is left as it is."""
    if is_injected(given) or has_opted_out(given):
        return Injected(given, [])
    pod = copy.deepcopy(given)
    spec, annotations = mapping(pod, "spec"), mapping(pod, "metadata", "annotations")
    _refuse_clashes(spec)
    settings = defaults.overruled(annotations)
    asked = read_flags(settings.flags, settings.monitors)
    patterns = [it for it in (settings.processes, *settings.more_processes) if it]
    for pattern in patterns:
        directives_for(pattern)
    recorded = _chosen_containers(spec, settings.containers, annotations.get(_DEFAULT_CONTAINER))
    destination = destination_for(asked.collecting.output, settings, spec, recorded)
    owners = [it for it in listed(pod, "metadata", "ownerReferences") if it.get("controller")]
    config = SidecarConfig(
        settings.flags,
        patterns,
        [row["name"] for row in recorded],
        destination.name,
        settings.size_bytes,
        int(settings.linger),
        owners[0]["uid"] if owners else "",
        [variable["name"] for variable in settings.variables],
        settings.monitors,
        settings.on_finding,
        settings.job,
        _most_gpus(recorded),
    )
    probed = [row for row in recorded if _attach(row, settings.preload)]
    added = added_containers(spec, recorded[0], probed, settings, config, destination)
    spec["initContainers"] = listed(spec, "initContainers") + added
    spec["volumes"] = listed(spec, "volumes") + added_volumes(settings, destination)
    secrets = listed(spec, "imagePullSecrets")
    if more := [pull_secret for pull_secret in settings.pull_secrets if pull_secret not in secrets]:
        spec["imagePullSecrets"] = secrets + more

    warnings = list(asked.collecting.unrecorded)
    if settings.on_finding and not settings.monitors:
        warnings.append("`on-finding` is never run, since `monitor` is not true.")
    if not destination.name:
        output = asked.collecting.output or ""
        place = settings.volume or (output if output.startswith("/") else "")
        warnings.append((f"{place} does not outlive the pod, so " if place else "") + _ONLY_IN_POD)
    return Injected(marked(pod, True, "; ".join(asked.collecting.unrecorded)), warnings)


def marked(pod: Object, was_injected: bool, warning: str) -> Object:
    """Nobody sees what is said to a controller, so `kube status` reads it from the pod."""
    metadata = dict(mapping(pod, "metadata"))
    label = {layout.INJECTED_LABEL: str(was_injected).lower()}
    metadata["labels"] = mapping(metadata, "labels") | label
    if warning:
        note = {layout.WARNING_ANNOTATION: warning[:1000]}
        metadata["annotations"] = mapping(metadata, "annotations") | note
    return pod | {"metadata": metadata}


def _refuse_clashes(spec: Object) -> None:
    system = mapping(spec, "os").get("name") or mapping(spec, "nodeSelector").get(
        "kubernetes.io/os"
    )
    if system == "windows":
        raise RanktapeError("recording needs Linux.")
    if not listed(spec, "containers"):
        raise RanktapeError("it has no containers.")
    for kind in ("containers", "initContainers", "volumes"):
        for name in (it["name"] for it in listed(spec, kind)):
            if name == "ranktape" or name.startswith(layout.OWN_PREFIXES):
                raise RanktapeError(f"ranktape needs the name {name}. Change it in its {kind}.")


def _chosen_containers(spec: Object, wanted: str, default: str | None) -> list[Object]:
    """The containers to record: by default those with devices, or else kubectl's default."""
    by_name = {it["name"]: it for it in spec["containers"]}
    if wanted == "*":
        return list(by_name.values())
    if names := wanted.replace(",", " ").split():
        if chosen := [by_name[it] for it in by_name if it in names]:
            return chosen
        raise RanktapeError(f"it has no container {wanted}. Choose from {', '.join(by_name)}.")
    with_gpus = [
        it
        for it in by_name.values()
        if any(name.startswith("nvidia.com/") for name in mapping(it, "resources", "limits"))
        or listed(it, "resources", "claims")
    ]
    first = min(by_name.values(), key=lambda it: it["name"] in _PROXIES)
    return with_gpus or [by_name.get(default) or first]


def _most_gpus(recorded: list[Object]) -> int | None:
    """A privileged container sees all of the node's, and a claim does not say how many it gives."""
    counts = [
        int(amount(count))
        for container in recorded
        for name, count in mapping(container, "resources", "limits").items()
        if name.startswith("nvidia.com/")
    ]
    is_unknown = any(
        mapping(it, "securityContext").get("privileged") and listed(it, "resources", "claims")
        for it in recorded
    )
    return sum(counts) if counts or is_unknown else None


def _attach(container: Object, image_preload: str | None) -> bool:
    """Gives it the loader. True if that is by /etc/ld.so.preload, which needs the probe."""
    mounts = listed(container, "volumeMounts")
    paths = {mount["mountPath"].rstrip("/") for mount in mounts}
    if any(path == "/ranktape" or path.startswith("/ranktape/") for path in paths):
        raise RanktapeError("ranktape needs /ranktape. Mount the pod's own volume elsewhere.")
    container["volumeMounts"] = [
        *mounts,
        {"name": layout.TOOLS_VOLUME, "mountPath": str(layout.TOOLS), "readOnly": True},
        {"name": layout.DATA_VOLUME, "mountPath": str(layout.DATA)},
    ]
    if image_preload is None and not paths & {"/etc", _PRELOAD_FILE}:
        container["volumeMounts"].append(
            {
                "name": layout.TOOLS_VOLUME,
                "mountPath": _PRELOAD_FILE,
                "subPath": preload_list(container["name"]),
                "readOnly": True,
            }
        )
        return True
    variables = listed(container, "env")
    own = next(
        (variable for variable in reversed(variables) if variable["name"] == "LD_PRELOAD"), None
    )
    if (own is None and image_preload is None) or (own and "valueFrom" in own):
        raise RanktapeError(
            f"{container['name']} cannot be given {_PRELOAD_FILE}, and its LD_PRELOAD is unknown. "
            "Put that, or an empty text, in the annotation ranktape/preload."
        )
    if own is None:
        container["env"] = [*variables, own := {"name": "LD_PRELOAD", "value": image_preload}]
    own["value"] = ":".join(filter(None, [own.get("value"), str(layout.LOADER)]))
    return False
