"""The shape of the report: what `report --format json` prints, and what every renderer reads.

docs/queries.md explains the fields.
"""

from collections.abc import Mapping
from typing import NotRequired, TypedDict


class JobRow(TypedDict):
    number: int
    key: str | None
    command: str
    attempts: int
    processes: int
    ranges: int
    formats: list[str] | None
    duration_s: float | None
    attempt: int


class VerdictRow(TypedDict):
    state: str  # the kind of the first finding, or `balanced`, `badput`, `single` or `unknown`
    summary: str
    advice: str


class BottleneckPart(TypedDict):
    kind: str
    ms: float
    share: float


class Bottleneck(TypedDict):
    kind: str  # of the first part
    summary: str
    evidence: list[str]
    judged_ms: float
    steps: int  # in the time judged; 0 if there are none, or if they are guessed
    parts: list[BottleneckPart]  # the largest first; they add up to the time judged


class FindingRow(TypedDict):
    kind: str
    ranks: list[int]
    summary: str
    advice: str
    cause: str
    cost_ms_per_step: float | None
    evidence: list[str]
    details: Mapping[str, object]  # each kind has its own
    where: str | None


class BadputPart(TypedDict):
    seconds: float
    doing: str
    ranks: list[int]
    where: str | None


class BadputRow(TypedDict):
    kind: str
    seconds: float
    ranks: list[int]
    where: str | None
    parts: list[BadputPart]  # the largest; they need not add up


class Goodput(TypedDict):
    wall_s: float
    productive_s: float
    share: float
    badput: list[BadputRow]


class AdviceRow(TypedDict):
    kind: str
    summary: str
    change: str
    evidence: list[str]
    saving_ms: float | None
    saving_share: float | None
    saving_ms_per_step: float | None
    is_estimate: bool  # or else the saving is an upper bound
    ranks: list[int]
    details: Mapping[str, object]  # each kind has its own
    where: str | None


class Owner(TypedDict):
    """The process that a row is about. Its pid stands in where it has no rank."""

    rank: int | None
    pid: int | None


class RankRow(Owner):
    timed_on: str | None
    wait_ms: float | None
    transfer_ms: float | None
    entered_last: int | None
    host: str | None
    node: str | None
    pod: str | None
    task: str | None
    state: str
    exit_code: int | None
    signal: int | None
    steps: int
    collectives: int
    step_source: str | None
    timed_steps: int
    step_ms: float | None
    between_ms: float | None
    phases_ms: dict[str, float | None]


class StepFacts(TypedDict):
    source: str
    mark: str
    timed: int
    first: int
    last: int
    warm_up: int
    warm_up_ms: float
    mean_ms: float
    median_ms: float


class Throughput(TypedDict):
    samples_per_s: float | None
    tokens_per_s: float | None
    is_inferred: bool


class Requests(TypedDict):
    """How many calls of `generate` there were, and their means."""

    count: int
    mean_ms: float
    prefill_ms: float | None
    decode_ms: float | None
    prompt_tokens: float | None
    new_tokens: float | None


class ReplayFacts(TypedDict):
    steps: int
    step_ms: float
    replayed_step_ms: float
    balanced_step_ms: float
    slowdown: float


class CollectiveRow(TypedDict):
    name: str
    group: str | None
    group_size: int | None
    calls: int
    unmatched: int
    mean_bytes: float | None
    mean_ms: float
    wait_ms: float | None
    transfer_ms: float | None
    bus_gb_per_s: float | None
    # A mean rank's time in these calls, of which the next two are parts.
    cost_ms: float
    cost_wait_ms: float | None
    cost_transfer_ms: float | None
    cost_period: str  # `step`, or `recording` if no step has a call


class CompileRow(TypedDict):
    ranks: list[int]
    step: int | None
    seconds: float | None  # None if it never ended
    where: str
    reason: str | None
    is_recompile: bool
    compile_id: str | None


class ClockRow(TypedDict):
    host: str | None
    ranks: list[int]
    offset_ms: float
    drift_ppm: float
    error_ms: float | None


class ClockFacts(TypedDict):
    error_ms: float | None
    clocks: list[ClockRow]


class GpuTimes(TypedDict):
    span_ms: float
    compute_ms: float
    communication_ms: float
    overlap_ms: float
    copy_ms: float
    idle_ms: float
    idle_host_ms: float
    idle_between_kernels_ms: float
    idle_other_ms: float
    launch_delay_ms: float | None  # None where most launches have no kernel
    launches: float
    peak_memory_bytes: int | None


class GpuTimeRow(Owner):
    device: int
    whole: GpuTimes
    step: GpuTimes | None


class Roofline(TypedDict):
    flops_per_byte: float
    bound: str | None  # `compute` or `memory`; None if the GPU's peaks are unknown
    share: float | None  # of the rate that the roofline allows


class GpuOperatorRow(TypedDict):
    type: str
    direction: str
    calls: int
    gpu_ms: float
    gpu_ms_per_step: float | None
    share: float
    tensor_core_share: float | None
    tflops: float | None
    roofline: Roofline | None


class SampleSize(TypedDict):
    processes: int
    steps: int


class ClassRow(TypedDict):
    name: str | None  # None for the kernels that have no class
    kernel_ms: float
    share: float


class KernelShares(TypedDict):
    kernel_ms: float
    graph_ms: float  # in CUDA graphs that were traced as wholes, whose kernels are not seen
    tensor_core_share: float | None
    unknown_share: float | None
    unknown_kernels: list[str]


class Compute(KernelShares):
    classes: list[ClassRow]  # by falling time
    unclassed_kernels: list[ClassRow]  # each under its own name
    sample: SampleSize
    link_shares: dict[str, float]
    gpu: str | None
    counted_share: float | None
    precision: str | None
    tflops: float | None
    mfu: float | None
    flops_per_step: float | None
    operators: list[GpuOperatorRow]


class NameTotal(TypedDict):
    """All calls of one operator, kernel or range. Only a range has a kind and a domain."""

    kind: NotRequired[str]
    domain: NotRequired[str | None]
    name: str | None
    calls: int
    total_ms: float
    mean_us: float
    max_us: float


class TopNames(TypedDict):
    operators: list[NameTotal]
    ranges: list[NameTotal]
    kernels: list[NameTotal]


class GpuWorkRow(Owner):
    devices: list[str]
    kernels: int
    kernel_ms: float
    memop_ms: float
    graph_ms: float


class GpuMetricRow(Owner):
    host: str | None
    is_used: bool
    device: int
    number: int
    name: str
    unit: str | None
    mean: float
    peak: float
    samples: int


class DiagnosticRow(TypedDict):
    code: str
    severity: str
    message: str
    remedy: str
    count: int
    ranks: list[int]


class EpisodeRow(TypedDict):
    id: str
    kind: str  # `straggler`, `slowdown` or `slow_link`
    attempt: int
    ranks: list[int]
    hosts: list[str]
    cause: str
    where: str | None
    summary: str
    advice: str
    since_step: int
    last_step: int
    start_s: float  # since 1970, as are all the history's moments
    end_s: float
    is_over: bool  # or else it lasts up to the last step
    cost_ms_per_step: float
    lost_s: float
    kept: str | None  # below the run


class HistoryRank(TypedDict):
    rank: int
    host: str | None
    phases_s: dict[str, float]  # they add up to its time in all the steps
    recent_own_ms: float | None  # of a recent step, with no collective under way


class CurvePoint(TypedDict):
    """Some steps, up to this one."""

    step: int
    time_s: float
    mean_ms: float
    max_ms: float


class Overhead(TypedDict):
    in_steps: float  # the share of their time that is in ranktape's hooks and samples
    cores: float | None  # taken by its processes, under the busiest wrapper
    full_steps: int


class HistoryFacts(TypedDict):
    span: str | None  # as it was asked for
    steps: int  # without each attempt's first
    first_step: int
    last_step: int
    start_s: float
    end_s: float
    attempts: int
    mean_ms: float
    recent_ms: float
    goodput: Goodput
    episodes: list[EpisodeRow]
    ranks: list[HistoryRank]
    curve: list[CurvePoint]
    overhead: Overhead


class HolderPart(TypedDict):
    module: str | None
    where: str | None
    bytes: int


class HolderRow(TypedDict):
    holder: str
    bytes: int
    parts: list[HolderPart]  # the largest; they need not add up


class HoldersAt(TypedDict):
    bytes: int
    time_s: float  # since 1970
    step: int | None
    holders: list[HolderRow]  # the largest first; they add up


class GrowingHolder(TypedDict):
    holder: str
    module: str | None
    where: str | None
    bytes_per_step: float
    bytes: int  # after the last step
    steps: int


class DeviceHolders(TypedDict):
    rank: int | None
    pid: int | None
    device: int | None  # None for the CPU
    is_whole: bool  # or else tensors from before the recording may be missing
    has_gaps: bool  # some events are missing, and so a higher peak may be
    peak: HoldersAt
    end: HoldersAt
    out_of_memory: HoldersAt | None  # at the last allocation that a GPU refused
    refused_bytes: int | None
    growth: GrowingHolder | None


class Report(TopNames):
    job: JobRow | None  # None if the input holds no job
    verdict: VerdictRow
    bottleneck: Bottleneck | None
    goodput: Goodput | None  # None if no step is known
    history: HistoryFacts | None  # of a monitored job
    findings: list[FindingRow]
    notes: list[FindingRow]
    advice: list[AdviceRow]
    ranks: list[RankRow]
    steps: StepFacts | None
    throughput: Throughput | None
    requests: Requests | None
    replay: ReplayFacts | None
    collectives: list[CollectiveRow]
    compiles: list[CompileRow]
    clock: ClockFacts
    gpu_time: list[GpuTimeRow]
    compute: Compute | None
    gpus: list[GpuWorkRow]
    gpu_metrics: list[GpuMetricRow]
    memory_holders: list[DeviceHolders]
    diagnostics: list[DiagnosticRow]
