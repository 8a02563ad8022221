"""Runs a job under the recorder. The job never depends on this process, which may die at will."""

import contextlib
import os
import secrets
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ranktape.errors import RanktapeError
from ranktape.record import copier
from ranktape.record.bounded import Abandoned, run_bounded
from ranktape.record.files import hold_as_alive, write_json
from ranktape.record.filesystems import spool_root_for
from ranktape.record.identity import identify
from ranktape.record.job import Job, job_environment
from ranktape.record.metrics.request import Assignment, SamplerProcess
from ranktape.record.naming import OutputPattern
from ranktape.record.output import create_run, prove_writable, refusing
from ranktape.record.part import (
    END_FILE,
    FACTS_FILE,
    LOCK_FILE,
    Part,
    PartEnd,
    PartFacts,
    part_name,
    spool_folder,
)
from ranktape.record.recorder import (
    AGENT_FOLDER,
    GPU_METRICS,
    Sources,
    has_gpu_driver,
    masked_command,
    recording_variables,
)

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

_OUTPUT_PATIENCE_S = 5


@dataclass(frozen=True)
class Recording:
    part: Path
    spool: Path | None
    status: int  # the job's exit code, or minus its signal
    could_start: bool
    said: tuple[str, ...] = ()  # the diagnostics that were printed before the job


def supervise(
    command: Sequence[str],
    output: str,
    sources: Sources,
    extra_variables: Mapping[str, str],
    say: Callable[[str], None],
) -> Recording:
    """Returns when the job's first process ends. Its orphans go on, and go on recording."""
    environ = job_environment() | dict(extra_variables)
    stored_command = masked_command(command)
    notes = sources.shortfalls(environ)
    gpu_sources = sources.named_gpu_sources
    if any(note.code == "cuda_taken" for note in notes):
        gpu_sources = [name for name in gpu_sources if name == GPU_METRICS]
    job = Job(command)
    try:
        pattern = OutputPattern(output, os.environ, job.pid)
        for warning in pattern.warnings() + [
            f"{it.message}. {it.explanation.remedy}" for it in notes
        ]:
            say(warning)
        facts = PartFacts(
            host=socket.gethostname(),
            command=stored_command,
            pid=job.pid,
            launcher_pid=os.getppid(),
            start_ns=_own_start_ns(),
            identity=identify(environ),
            diagnostics={note.code: note.detail for note in notes},
            gpu_sources=gpu_sources,
            has_gpu_driver=not gpu_sources or has_gpu_driver(),
        )
        part, spool = _prepare(pattern, facts, say)
        recording = recording_variables(environ, sources, part.run, spool and spool.parent)
    except BaseException:
        job.cancel()
        raise
    recording["RANKTAPE_PART"] = part.path.name
    environ |= recording
    if sources.pytorch != "none":
        paths = [str(AGENT_FOLDER), environ.get("PYTHONPATH", "")]
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if spool:
        with contextlib.suppress(OSError):  # the recorder starts one too
            copier.start_copier(spool, part.path)
    sampler = None
    if (metrics := sources.gpu_metrics) and facts.has_gpu_driver:
        shared_as = facts.identity.job_key or str(part.run)
        visible = environ.get("CUDA_VISIBLE_DEVICES")
        assignment = Assignment(list(metrics.devices), metrics.rate_hz, job.pid, shared_as, visible)
        try:
            sampler = SamplerProcess(assignment, recording)
        except OSError as error:
            say(f"cannot sample GPU metrics: {error.strerror}. The job goes on.")
    job.release(environ)

    status = job.wait()
    end_ns = time.time_ns()
    if sampler:
        sampler.end()
    with contextlib.suppress(OSError):  # on a full disk, the tapes still say how it ended
        write_json((spool or part.path) / END_FILE, asdict(PartEnd(end_ns, status)))
    said = tuple(note.code for note in notes)
    return Recording(part.path, spool, status, job.could_start(), said)


def _own_start_ns() -> int:
    """When this process was made: wrappers started together overlap, however slowly they load."""
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    except (OSError, ValueError, IndexError):
        return time.time_ns()
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK")
    # A shell that waited and then became ranktape by exec is older than the command.
    return time.time_ns() - int(1e9 * age_s if 0 < age_s < 20 * time.process_time() else 0)


def _prepare(
    pattern: OutputPattern, facts: PartFacts, say: Callable[[str], None]
) -> tuple[Part, Path | None]:
    name = part_name(secrets.token_hex(6))

    def create() -> tuple[Path, Path | None]:
        run = create_run(pattern, facts.identity)
        root = spool_root_for(run.resolve())
        with refusing(run):
            Part(run / "parts" / name).create(facts, root and spool_folder(root, name))
        return run, root

    try:
        run, spool_root = run_bounded(create, _OUTPUT_PATIENCE_S)
        answered = True
    except Abandoned:
        run, answered = pattern.folder(1), False
        spool_root = spool_root_for(run, assume_remote=True)
        if spool_root is None:
            raise RanktapeError(
                f"{run} does not answer, and there is no local folder to record in meanwhile. "
                "Set RANKTAPE_SPOOL to one."
            ) from None
        say(f"{run} does not answer; recording in {spool_root} until it does")

    part = Part(run / "parts" / name)
    spool = spool_root and spool_folder(spool_root, name)
    with refusing(spool or run):
        if spool:
            spool.mkdir(mode=0o700, parents=True)
            prove_writable(spool)
        if spool and not answered:
            write_json(spool / FACTS_FILE, asdict(facts))
        hold_as_alive((spool or part.path) / LOCK_FILE)
    return part, spool
