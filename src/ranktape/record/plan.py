"""When to record, how much to keep, and what to do with it afterwards."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ranktape.util.errors import RanktapeError

DEFAULT_OUTPUT = "report%n"
LONGEST_RANGE_NAME, LONGEST_DOMAIN = 1023, 255
PARTIAL_SEGMENT_BYTES = 32 << 20  # of a tape, which are converted while the job goes on
HIGHEST_RATE_HZ = 10.0  # NVML's own values change no faster


@dataclass(frozen=True)
class MetricsRequest:
    devices: tuple[str, ...]  # ("all",), ("cuda-visible",), or NVML's numbers and UUIDs
    rate_hz: float = HIGHEST_RATE_HZ


@dataclass(frozen=True)
class Trigger:
    """What in the job opens the window."""

    kind: Literal["profiler_calls", "nvtx_range", "steps"]
    range_name: str = ""
    range_domain: str = ""  # "*" for any
    most_ranges: int = 1  # for each process; 0 for any number
    ignores_ends: bool = False
    shuts_down: bool = False  # after the last range, which sends --kill's signal
    steps: tuple[int, int] = (0, 0)

    @property
    def full_range_name(self) -> str:
        return self.range_name + (f"@{self.range_domain}" if self.range_domain else "")

    @property
    def awaited(self) -> str:
        name = self.full_range_name
        if self.kind == "steps":
            counted = (
                f"ranges called `{name}`" if name else "PyTorch's, JAX's or TensorFlow's steps"
            )
            return f"counting {counted}, the job never reached step {self.steps[0]}, or was past it"
        if self.kind == "nvtx_range":
            return f"no NVTX range was called `{name}`"
        return "no process called cudaProfilerStart or ranktape.start"


@dataclass(frozen=True)
class CollectionOptions:
    """The options of one output's recording, from `profile` or from each `start`."""

    output: str | None = DEFAULT_OUTPUT
    overwrite: bool = False
    stats: bool = False
    exports: tuple[str, ...] = ()
    delay_s: float = 0
    duration_s: float = 0
    starts_later: bool = False
    trigger: Trigger | None = None
    named_range: tuple[str, str] | None = None  # by `launch -p`, for a later `start -c nvtx`
    most_bytes: int | None = None  # None for a share of the free space, and 0 for no bound
    keep_s: float = 0
    cpu_hz: float = 0
    context_switches: bool = False
    host_metrics: bool = True
    host_period_s: float = 1
    gpu_metrics: MetricsRequest | None = None
    unrecorded: tuple[str, ...] = ()  # a line for each flag that is accepted and not honoured
    writes_page: bool = True

    @property
    def has_windows(self) -> bool:
        return bool(self.delay_s or self.duration_s or self.starts_later or self.trigger)

    @property
    def follows_threads(self) -> bool:
        return bool(self.cpu_hz or self.context_switches)

    @property
    def begins_open(self) -> bool:
        return self.output is not None and not (self.delay_s or self.starts_later or self.trigger)

    def over(self, launched: "CollectionOptions") -> "CollectionOptions":
        """`start`'s options, with the launch's for what it leaves alone."""
        kept = (
            "output",
            "overwrite",
            "stats",
            "exports",
            "most_bytes",
            "keep_s",
            "cpu_hz",
            "context_switches",
            "gpu_metrics",
        )
        unset = [
            name
            for name in kept
            if not getattr(self, name) and (name != "most_bytes" or self.most_bytes is None)
        ]
        merged = replace(self, **{name: getattr(launched, name) for name in unset})
        merged = replace(merged, writes_page=self.writes_page and launched.writes_page)
        trigger = self.trigger or launched.trigger
        if trigger and trigger.kind == "nvtx_range" and not trigger.range_name:
            if not launched.named_range:
                raise RanktapeError("-c nvtx needs the range's name, as in -p NAME")
            name, domain = launched.named_range
            trigger = replace(trigger, range_name=name, range_domain=domain)
        # One that is already armed is what this `start` overrules.
        if not self.trigger and not launched.starts_later:
            trigger = None
        duration_s = self.duration_s or launched.duration_s * launched.starts_later
        host_metrics = self.host_metrics and launched.host_metrics
        return replace(merged, trigger=trigger, duration_s=duration_s, host_metrics=host_metrics)

    @staticmethod
    def from_json(values: dict[str, Any]) -> "CollectionOptions":
        def built(kind: type[Any], fields: dict[str, Any] | None) -> Any:
            return fields and kind(
                **{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
            )

        parts = {
            "trigger": built(Trigger, values["trigger"]),
            "gpu_metrics": built(MetricsRequest, values["gpu_metrics"]),
        }
        collecting: CollectionOptions = built(CollectionOptions, values | parts)
        return collecting


@dataclass(frozen=True)
class MetricsOutputs:
    """Where Prometheus finds the metrics."""

    file: str | None = None
    address: tuple[str, int] | None = None


@dataclass(frozen=True)
class Monitoring:
    """What `monitor` adds to `profile`."""

    on_finding: str | None = None
    full_steps: tuple[int, int] = (0, 0)
    metrics: MetricsOutputs | None = None


@dataclass(frozen=True)
class Plan:
    """The job's whole time under a supervisor."""

    collecting: CollectionOptions = field(
        default_factory=CollectionOptions
    )  # with no output, none at first
    session_name: str | None = None
    kill_signal: int | None = None
    shows_output: bool = True
    inherits_environment: bool = True
    waits_for_all: bool = False
    stops_on_exit: bool = True
    finish_timeout_s: float = 60
    stall_after_s: float | None = None  # None follows the job's own pauses
    converts_early: bool = True
    puts_off_gpu_flush: bool = True  # the forced one, during a wait that is no hang
    monitoring: Monitoring | None = None
