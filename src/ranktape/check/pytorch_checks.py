"""What only a real GPU can show of the recorder, by PyTorch jobs."""

import statistics
from dataclasses import dataclass

from ranktape.check.result import Outcome
from ranktape.check.trials import TORCH_JOB, Trial, ask, recorded, scratch_folder
from ranktape.ingest.inputs import open_inputs

_STEPS = 20
_MOST_OVERHEAD = 0.05
_TIME_TOLERANCE = 0.10
_KERNELS = "select count(*), coalesce(sum(end_ns - start_ns), 0) from kernels"


def _kernels_of_steps(trial: Trial) -> tuple[int, ...]:
    interval = trial.answer["start_ns"], trial.answer["end_ns"]
    return trial.row(f"{_KERNELS} where start_ns between ? and ?", *interval)


@dataclass(frozen=True)
class PyTorchChecks:
    python: str
    gpus: int
    quick: bool
    device: str = "cuda"

    def _job(self, name: str, *arguments: object) -> list[object]:
        return [self.python, TORCH_JOB, name, self.device, *arguments]

    def against_profiler(self) -> Outcome:
        with recorded(self._job("plain", _STEPS)) as trial:
            ours, our_ns = _kernels_of_steps(trial)
        with scratch_folder() as folder:
            ask(self._job("profiled", _STEPS), folder=folder)
            with open_inputs([folder / "trace.json"]) as run:
                [(theirs, their_ns)] = run.sql(_KERNELS)
        agree = 0 < ours == theirs and abs(our_ns - their_ns) <= _TIME_TOLERANCE * their_ns
        summary = (
            f"{ours:,} kernels in {our_ns / 1e6:.2f} ms, against its {theirs:,} in "
            f"{their_ns / 1e6:.2f} ms"
        )
        return Outcome(agree, summary, {"kernels": [ours, theirs], "kernel_ns": [our_ns, their_ns]})

    def beside_profiler(self) -> Outcome:
        with recorded(self._job("profiled", _STEPS)) as trial:
            after, _ = _kernels_of_steps(trial)
            is_said = trial.value("select count(*) from diagnostics where code = 'cupti_lent'") > 0
            with open_inputs([trial.folder / "trace.json"]) as run:
                [(theirs, _)] = run.sql(_KERNELS)
        summary = f"Its trace has {theirs:,} kernels, and ours {after:,} for as many steps after it"
        return Outcome(is_said and 0 < theirs == after, summary)

    def _overhead(self, *flags: str) -> Outcome:
        job = self._job("timed", 50 if self.quick else 500)
        plain, traced = [], []
        for _ in range(1 if self.quick else 5):
            plain.append(ask(job)["step_ms"])
            with recorded(job, *flags) as trial:
                traced.append(trial.answer["step_ms"])
                if not trial.value("select count(*) from kernels"):
                    return Outcome(False, "No kernel was recorded, so the time means nothing")
        before, after = statistics.median(plain), statistics.median(traced)
        added = after / before - 1
        summary = (
            f"{added:+.1%} on a launch-bound step of {before:.2f} ms; the limit is "
            f"{_MOST_OVERHEAD:.0%}"
        )
        return Outcome(added <= _MOST_OVERHEAD, summary, {"plain_ms": plain, "traced_ms": traced})

    def cuda_overhead(self) -> Outcome:
        return self._overhead("--trace=cuda", "--pytorch=none")

    def default_overhead(self) -> Outcome:
        return self._overhead()

    def cublas(self) -> Outcome:
        """ranktape asks for level 2. If level 1 holds as many launches, it would do."""
        launches: dict[str, object] = {}
        for level in "12":
            variables = dict.fromkeys(("CUBLAS_NVTX_LEVEL", "CUBLASLT_NVTX_LEVEL"), level)
            with recorded(self._job("plain", 1), "-t", "cublas", variables=variables) as trial:
                launches[f"level_{level}"] = trial.value(
                    """select count(*) from ranges as launch semi join ranges as call
                           on call.kind = 'cublas' and call.tid = launch.tid
                           and launch.start_ns between call.start_ns and call.end_ns
                       where launch.kernel is not null"""
                )
        summary = "Its calls hold {level_2} launches at level 2, and {level_1} at level 1".format(
            **launches
        )
        return Outcome(launches["level_2"] != 0, summary, launches)

    def nccl_hang(self) -> Outcome:
        if self.gpus < 2:
            return Outcome(None, "It needs two GPUs")
        count = 5
        python, *job = self._job("nccl_hang", count, 3)
        torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        with recorded(
            [*torchrun, "--nproc-per-node=2", *job], "--cuda-stall-timeout=1", status=None
        ) as trial:
            found = trial.run.sql(
                """select rank, count(end_ns), count(*) from collectives
                   where timing = 'kernel' and name = 'all_reduce' group by rank order by rank"""
            ).fetchall()
        told = [
            f"rank {rank} entered {entered} and ended {ended}" for rank, ended, entered in found
        ]
        summary = f"Of {count + 1} all-reduces, {'; '.join(told) or 'none has a kernel'}"
        return Outcome(found == [(0, count, count + 1), (1, count, count)], summary)
