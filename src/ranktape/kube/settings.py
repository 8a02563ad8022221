"""What a pod is to record: the chart's values, overruled by the pod's annotations."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from ranktape.kube.layout import ANNOTATION_PREFIX, WARNING_ANNOTATION
from ranktape.kube.objects import Object, listed, mapping
from ranktape.kube.quantities import amount
from ranktape.record.plan import CollectionOptions
from ranktape.record.recorder import Sources
from ranktape.util.errors import RanktapeError

ANNOTATED = (
    *("flags", "containers", "processes", "volume", "secret"),
    *("size", "medium", "user", "preload", "linger", "monitor", "on-finding", "job"),
)
MIN_SIZE = 32 << 20

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_USER = re.compile(r"[0-9]{0,9}|1[0-9]{9}|none")
_LONGEST_TEXT = 8192
_IMAGE = re.compile(r"[a-z0-9][\w.:/@-]*", re.A)
_KNOWN_VALUES = {
    "": ("image", "profile", "sidecar", "webhook", "labels"),
    "image": ("repository", "tag", "pullPolicy", "pullSecrets"),
    "profile": (*ANNOTATED, "volumes", "volumeMounts", "env", "devtoolArgs", "injectionMatch"),
    "sidecar": ("resources",),
}
_RESOURCES = {
    "requests": {"cpu": "100m", "memory": "256Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}


@dataclass(frozen=True)
class ParsedFlags:
    """What the flags mean."""

    collecting: CollectionOptions
    sources: Sources
    variables: dict[str, str]
    job_id: str | None
    full_steps: tuple[int, int]  # these two for a job that is monitored
    stall_after_s: float | None


ReadFlags = Callable[[str, bool], ParsedFlags]  # given whether the job is monitored


@dataclass(frozen=True)
class Settings:
    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: list[Object] = field(default_factory=list)
    resources: Object = field(default_factory=_RESOURCES.copy)
    volumes: list[Object] = field(default_factory=list)
    mounts: list[Object] = field(default_factory=list)
    variables: list[Object] = field(default_factory=list)
    more_processes: list[str] = field(default_factory=list)
    flags: str = ""
    containers: str = ""
    processes: str = ""
    volume: str = ""
    secret: str = ""
    size: str = "4Gi"
    medium: str = ""
    user: str = ""
    preload: str | None = None  # the image's own LD_PRELOAD
    linger: str = "0"
    monitor: str = "false"
    on_finding: str = ""
    job: str = ""

    @property
    def monitors(self) -> bool:
        return self.monitor.lower() == "true"

    @property
    def size_bytes(self) -> int:
        return int(amount(self.size))

    def overruled(self, annotations: Mapping[str, Any]) -> "Settings":
        given = {
            name.removeprefix(ANNOTATION_PREFIX): _text(value)
            for name, value in annotations.items()
            if name.startswith(ANNOTATION_PREFIX) and name != WARNING_ANNOTATION
        }
        for name in given.keys() - set(ANNOTATED):
            [nearest] = difflib.get_close_matches(name, ANNOTATED, 1, 0)
            raise RanktapeError(
                f"there is no annotation {ANNOTATION_PREFIX}{name}. "
                f"Did you mean {ANNOTATION_PREFIX}{nearest}?"
            )
        changes: Object = {_field_of(name): value for name, value in given.items()}
        if "processes" in given:
            changes["more_processes"] = []
        settings = replace(self, **changes)
        settings._check()
        return settings

    def _check(self) -> None:
        wanted = {
            "size": (MIN_SIZE <= self.size_bytes < 1 << 60, "a size of 32Mi or more, as in 4Gi"),
            "medium": (self.medium in ("", "Memory"), "Memory, or nothing"),
            "user": (_USER.fullmatch(self.user), "a user's number, or none"),
            "linger": (re.fullmatch(r"[0-9]{1,6}", self.linger), "a number of seconds"),
            "monitor": (self.monitor.lower() in ("", "true", "false"), "true or false"),
            "volume": (_NAME.fullmatch(self.volume or "a"), "a volume's or a claim's name"),
            "secret": (_NAME.fullmatch(self.secret or "a"), "a secret's name"),
            "job": (_NAME.fullmatch(self.job or "a"), "a name of small letters, digits, - and ."),
        }
        for name in ANNOTATED:
            value = getattr(self, _field_of(name)) or ""
            if len(value) > _LONGEST_TEXT or "\0" in value:
                raise RanktapeError(f"`{name}` must be text of at most {_LONGEST_TEXT} characters.")
            if name in wanted and not wanted[name][0]:
                raise RanktapeError(f"`{name}` is {value!r}. Give {wanted[name][1]}.")


def _field_of(setting: str) -> str:
    return setting.replace("-", "_")


def _text(value: Any) -> str:
    """Helm turns whole numbers into floats."""
    if isinstance(value, list):
        return " ".join(map(_text, value))
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def tagged(image: str, tag: str = "") -> str:
    """The image with a tag, by default this version. One that cannot be pulled blocks pods."""
    whole = image if ":" in image.rpartition("/")[2] else f"{image}:{tag or version('ranktape')}"
    if not _IMAGE.fullmatch(whole) or "//" in whole:
        raise RanktapeError(f"{whole!r} is no image's name. Give one like example.com/ranktape:1.")
    return whole


def _refuse_slips(values: Object) -> None:
    """Other names pass, since NVIDIA's values files have many."""
    if "apiVersion" in values:
        raise RanktapeError("it is a manifest. Give --values a file like the chart's values.yaml.")
    if "job" in values or "job" in mapping(values, "profile"):
        raise RanktapeError("`job` would make all pods one job. Use the annotation ranktape/job.")
    for name in ANNOTATED:
        if name in values:
            raise RanktapeError(f"`{name}` belongs under `profile`. Indent it there.")
    for section, known in _KNOWN_VALUES.items():
        for name in (mapping(values, section) if section else values).keys() - set(known):
            for nearest in difflib.get_close_matches(str(name).lower(), known, 1, 0.8):
                place = f"{section}." if section else ""
                raise RanktapeError(
                    f"there is no value {place}{name}. Did you mean {place}{nearest}?"
                )


def from_values(values: Object) -> Settings:
    """The chart's values. NVIDIA's names for them count where ranktape's are not given."""
    _refuse_slips(values)
    profile, image = mapping(values, "profile"), mapping(values, "image")
    tool = mapping(values, "nsightToolConfig")
    given: Object = {
        _field_of(name): _text(profile[name])
        for name in ANNOTATED
        if profile.get(name) not in (None, "")
    }
    given.setdefault("flags", _text(profile.get("devtoolArgs") or tool.get("nsightToolArgs") or ""))
    if "processes" not in given:
        given["processes"] = _text(profile.get("injectionMatch") or "")
        patterns = listed(values, "injectionIncludePatterns") + listed(
            tool, "injectionIncludePatterns"
        )
        given["more_processes"] = list(map(_text, patterns))
    name = _text(image.get("repository") or "")
    settings = Settings(
        name and tagged(name, _text(image.get("tag"))),
        image.get("pullPolicy") or Settings.pull_policy,
        [{"name": it} if isinstance(it, str) else it for it in listed(image, "pullSecrets")],
        mapping(values, "sidecar", "resources") or _RESOURCES,
        listed(profile, "volumes") + listed(tool, "volumes"),
        listed(profile, "volumeMounts") + listed(tool, "volumeMounts"),
        listed(profile, "env") + listed(tool, "env"),
        **given,
    )
    return settings.overruled({})
