"""The containers and volumes that are added to a pod."""

from pathlib import PurePosixPath

from ranktape.kube import layout
from ranktape.kube.destination import Destination
from ranktape.kube.objects import Object, listed, mapping
from ranktape.kube.quantities import amount
from ranktape.kube.settings import Settings
from ranktape.kube.sidecar_config import SidecarConfig

_TOOLS_SIZE = 16 << 20
# A container's first process loses a signal that it has not yet blocked, and a job may end before
# Python has started.
_SIDECAR_COMMAND = ["env", "--block-signal=TERM", "ranktape", "kube", "sidecar"]
_FIELDS = {
    "": "metadata.name",
    "_UID": "metadata.uid",
    "_NAMESPACE": "metadata.namespace",
    "_NODE": "spec.nodeName",
}
# What EKS's identity webhook gives a container, for a role and for a pod identity.
_AWS_IDENTITY = (
    *("AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_STS_REGIONAL_ENDPOINTS"),
    *("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AWS_REGION", "AWS_DEFAULT_REGION"),
)


def preload_list(container: str) -> str:
    return f"preload-{container}"


def added_volumes(settings: Settings, destination: Destination) -> list[Object]:
    data = {"sizeLimit": str(settings.size_bytes)}
    data |= {"medium": settings.medium} if settings.medium else {}
    labels = {"path": layout.LABELS.name, "fieldRef": {"fieldPath": "metadata.labels"}}
    return [
        {"name": layout.TOOLS_VOLUME, "emptyDir": {}},
        {"name": layout.DATA_VOLUME, "emptyDir": data},
        {"name": layout.POD_VOLUME, "downwardAPI": {"items": [labels]}},
        *filter(None, [destination.added_volume]),
    ]


def added_containers(
    spec: Object,
    job: Object,
    probed: list[Object],
    settings: Settings,
    config: SidecarConfig,
    destination: Destination,
) -> list[Object]:
    """The containers to add, in starting order. They run as the user of the container `job`."""

    def container(
        name: str, command: list[str], mounts: list[Object], like: Object = job
    ) -> Object:
        return {
            "name": name,
            "image": settings.image,
            "imagePullPolicy": settings.pull_policy,
            "command": list(command),
            "volumeMounts": [
                {"name": layout.TOOLS_VOLUME, "mountPath": str(layout.TOOLS)},
                *mounts,
            ],
            "securityContext": _security(spec, like, settings.user),
            "resources": _resources(spec, settings),
        }

    def mounts() -> list[Object]:
        return [
            {"name": layout.DATA_VOLUME, "mountPath": str(layout.DATA)},
            {"name": layout.POD_VOLUME, "mountPath": str(layout.LABELS.parent), "readOnly": True},
        ]

    setup = container(layout.SETUP, ["ranktape", "kube", "setup"], mounts())
    setup["env"] = _variables(settings, config)
    probes = []
    for number, row in enumerate(probed):
        files = (preload_list(row["name"]), layout.REFUSAL_PREFIX + row["name"])
        command = [str(layout.PROBE), *(str(layout.TOOLS / file) for file in files)]
        probe = container(f"{layout.PROBE_PREFIX}{number}", command, [], like=row)
        del probe["imagePullPolicy"]
        probe |= {key: row[key] for key in ("image", "imagePullPolicy") if key in row}
        # Or NVIDIA's runtime would give it every GPU, as CUDA's images ask.
        probe["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
        probes.append(probe | {"workingDir": "/"})
    sidecar = container(
        layout.SIDECAR,
        _SIDECAR_COMMAND,
        [*mounts(), *filter(None, [destination.mount])],
    )
    # It has no probes: the job would wait for them, and a failed one would restart it.
    sidecar |= {"restartPolicy": "Always", "env": _variables(settings, config)}
    if destination.mount and not settings.user:
        _make_root_like(spec, job, setup, sidecar)
    if settings.secret:
        sidecar["envFrom"] = [{"secretRef": {"name": settings.secret, "optional": True}}]
    elif destination.name.startswith("s3://"):
        _share_aws_identity(job, sidecar)
    return [setup, *probes, sidecar]


def _make_root_like(spec: Object, job: Object, setup: Object, sidecar: Object) -> None:
    """A job that names no user is most often root, and its volume is then only root's to write."""
    given = mapping(spec, "securityContext") | mapping(job, "securityContext")
    if given.get("runAsUser") or given.get("runAsNonRoot"):
        return
    for container in (setup, sidecar):
        container["securityContext"]["runAsUser"] = 0
    dropped = {name.upper() for name in listed(given, "capabilities", "drop")}
    if not dropped & {"ALL", "DAC_OVERRIDE", "CAP_DAC_OVERRIDE"}:
        sidecar["securityContext"]["capabilities"]["add"] = ["DAC_OVERRIDE"]


def _share_aws_identity(job: Object, sidecar: Object) -> None:
    """EKS's webhook runs before ours, and is not always asked again about added containers."""
    wanted = set(_AWS_IDENTITY) - {it["name"] for it in sidecar["env"]}
    variables = [dict(it) for it in listed(job, "env") if it["name"] in wanted and "value" in it]
    folders = {
        PurePosixPath(variable["value"]).parent
        for variable in variables
        if variable["name"].endswith("FILE")
    }
    sidecar["env"] += variables
    sidecar["volumeMounts"] += [
        dict(it) for it in listed(job, "volumeMounts") if PurePosixPath(it["mountPath"]) in folders
    ]


def _variables(settings: Settings, config: SidecarConfig) -> list[Object]:
    return [
        *map(dict, settings.variables),
        {"name": layout.CONFIG_VARIABLE, "value": config.as_variable()},
        *(
            {"name": f"RANKTAPE_POD{suffix}", "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for suffix, path in _FIELDS.items()
        ),
        # Its root is read-only.
        *({"name": it, "value": str(layout.OWN)} for it in ("HOME", "TMPDIR", "RANKTAPE_SESSIONS")),
    ]


def _security(spec: Object, job: Object, user: str) -> Object:
    """A securityContext with the job's user and seccomp profile: OpenShift refuses others."""
    given = mapping(spec, "securityContext") | mapping(job, "securityContext")
    users = ("runAsUser", "runAsGroup", "runAsNonRoot")
    own: Object = {it: given[it] for it in users if it in given}
    if user.isdecimal():
        own |= {"runAsUser": int(user), "runAsNonRoot": int(user) != 0}
    if given.get("seccompProfile"):
        own["seccompProfile"] = {"type": "RuntimeDefault"}
    return own | {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def _resources(spec: Object, settings: Settings) -> Object:
    own = listed(spec, "containers") + listed(spec, "initContainers")
    requests, limits = (dict(mapping(settings.resources, it)) for it in ("requests", "limits"))
    if spec.get("resources"):
        requests, limits = {}, {}  # the pod has one budget of cores and memory
    elif all(map(_is_guaranteed, own)):
        # It must stay Guaranteed, or it would lose its exclusive cores. A whole core here would be
        # exclusive too, and a node that gives out only pairs of threads would reject the pod.
        limits = requests | limits
        if (cores := amount(limits.get("cpu"))) and cores.denominator == 1:
            limits["cpu"] = f"{1000 * cores - 1}m"
        requests = dict(limits)
    # The pod is evicted at the sum of such limits, volumes included. With none, it has no limit.
    if any("ephemeral-storage" in mapping(it, "resources", "limits") for it in own):
        on_disk = 0 if settings.medium else settings.size_bytes
        limits["ephemeral-storage"] = str(on_disk + _TOOLS_SIZE)
    return {"requests": requests, "limits": limits}


def _is_guaranteed(container: Object) -> bool:
    limits, requests = (mapping(container, "resources", it) for it in ("limits", "requests"))
    return all(
        it in limits and amount(requests.get(it, limits[it])) == amount(limits[it])
        for it in ("cpu", "memory")
    )
