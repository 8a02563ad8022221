"""Debug modes that were left on, by what the job did or else by its variables."""

from collections.abc import Iterator
from dataclasses import dataclass

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext
from ranktape.analysis.stored import stored_rows
from ranktape.store.pushdown import of_processes
from ranktape.util.wording import counted

_MIN_CHECKED, _CHECKED_SHARE = 3, 0.7  # a job's own tests for NaN follow few backward operators


@dataclass(frozen=True)
class Mode:
    name: str
    summary: str
    change: str
    evidence: str
    process_ids: list[int]
    synchronises: bool = False  # so the waits for the GPU are its doing


@dataclass(frozen=True)
class _Variable:
    name: str
    value: str
    effect: str
    needs_gpu: bool = False
    needs_collectives: bool = False


_BLOCKING = "makes each launch wait for its kernel"
_VARIABLES = (
    _Variable("CUDA_LAUNCH_BLOCKING", "1", _BLOCKING, needs_gpu=True),
    _Variable(
        "PYTORCH_NO_CUDA_MEMORY_CACHING",
        "1",
        "makes each tensor a call to cudaMalloc and cudaFree",
        needs_gpu=True,
    ),
    _Variable(
        "TORCH_DISTRIBUTED_DEBUG",
        "DETAIL",
        "adds a barrier and a comparison of the ranks to each collective",
        needs_collectives=True,
    ),
    _Variable("NCCL_DEBUG", "TRACE", "logs each call to NCCL", True, True),
    _Variable("NCCL_CHECK_POINTERS", "1", "checks each collective's buffers", True, True),
    _Variable("TORCH_NCCL_NAN_CHECK", "1", "searches each collective's input for NaN", True, True),
)


def find_modes(context: AdviceContext) -> list[Mode]:
    found: dict[str, Mode] = {}
    for mode in (
        *_from_variables(context),
        *_blocking_launches(context),
        *_anomaly_detection(context),
    ):
        found.setdefault(mode.name, mode)
    return list(found.values())


def advise(context: AdviceContext, modes: list[Mode]) -> Iterator[Advice]:
    waits_ns = context.saving_ns(context.of_gpus("sync_ns")) if context.has_gpu else 0
    for mode in modes:
        evidence, saving_ns = [mode.evidence], None
        if mode.synchronises and context.is_worth(waits_ns):
            evidence.append(f"After the waits, the GPU is idle for {context.part(waits_ns)}.")
            saving_ns, waits_ns = waits_ns, 0
        advice = context.advice("debug_mode", mode.summary, mode.change, evidence, saving_ns)
        advice.ranks, advice.details = context.ranks_of(mode.process_ids), {"mode": mode.name}
        yield advice


def _from_variables(context: AdviceContext) -> Iterator[Mode]:
    rows = context.ask("variables", attempt=context.breakdown.attempt)
    owners = {(name, value): process_ids for name, value, process_ids in rows}
    [(has_collectives,)] = (
        stored_rows(context.run, "select exists (from collectives)") if rows else [(False,)]
    )
    for variable in _VARIABLES:
        is_used = (context.has_gpu or not variable.needs_gpu) and (
            has_collectives or not variable.needs_collectives
        )
        if is_used and (process_ids := owners.get((variable.name, variable.value))):
            yield Mode(
                variable.name,
                f"{variable.name}={variable.value} is set, which {variable.effect}.",
                f"Unset {variable.name} when you are not debugging.",
                f"It is in the environment of {counted(len(process_ids), 'process')}.",
                process_ids,
                variable.effect == _BLOCKING,
            )


def _blocking_launches(context: AdviceContext) -> Iterator[Mode]:
    owners = [gpu.process_id for gpu in context.gpus if gpu and gpu.idle_gaps.are_launches_blocking]
    if owners:
        yield Mode(
            "CUDA_LAUNCH_BLOCKING",
            "Each launch waits for its kernel to end, as with CUDA_LAUNCH_BLOCKING=1.",
            "Unset CUDA_LAUNCH_BLOCKING (on ROCm, HIP_LAUNCH_BLOCKING and AMD_SERIALIZE_KERNEL) "
            "when you are not debugging.",
            "Nearly all the calls that launch a long kernel return only after it has run.",
            owners,
            synchronises=True,
        )


def _anomaly_detection(context: AdviceContext) -> Iterator[Mode]:
    # The ranks run one program, so the first speaks for all.
    owners = context.process_ids or list(context.breakdown.processes)
    if not owners or context.framework != "pytorch":
        return
    first = of_processes(owners[:1])
    if not context.may_have_range(f"{first} and name >= 'aten::isnan' and name < 'aten::isnao'"):
        return
    [(nodes, checked)] = context.ask("nan_checks", condition=first)
    if checked >= max(_MIN_CHECKED, _CHECKED_SHARE * nodes):
        yield Mode(
            "anomaly_detection",
            "Autograd's anomaly detection is on: it saves a traceback for each operator, and "
            "searches each gradient for NaN.",
            "Remove torch.autograd.set_detect_anomaly(True) or detect_anomaly() when you are not "
            "debugging.",
            f"Of {nodes:,} backward operators looked at, {checked:,} end with aten::isnan.",
            owners,
            synchronises=True,
        )
