"""One output of a session: its part, its size cap, and the samplers that write to it."""

import contextlib
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ranktape.record import copier
from ranktape.record.filesystems import spool_root_for
from ranktape.record.forked_call import Abandoned, Background, call_with_timeout, cause_of
from ranktape.record.leftovers import remove_leftovers
from ranktape.record.limits import default_cap, space_share_ppm, tapes_share
from ranktape.record.metrics.sampler_process import Assignment, SamplerProcess
from ranktape.record.output import create_run, prove_writable, refusing
from ranktape.record.plan import CollectionOptions
from ranktape.record.rescue import HeldTapes, restored_facts
from ranktape.runformat.files import hold_as_alive, write_json
from ranktape.runformat.naming import OutputPattern
from ranktape.runformat.part import (
    END_FILE,
    FACTS_FILE,
    HEARTBEAT_FILE,
    LOCK_FILE,
    Part,
    PartEnd,
    PartFacts,
    part_name,
    spool_folder,
)
from ranktape.util.errors import RanktapeError

Say = Callable[[str], None]

_OUTPUT_TIMEOUT_S = 5
_CHECK_S = 1.0
_LEFT_TO_THE_JOB_S = 2.0  # to finish removing a folder, and to make it anew


@dataclass(frozen=True)
class Recording:
    part: Path
    spool: Path | None
    status: int  # the job's exit code, or minus its signal
    could_start: bool
    said: tuple[str, ...] = ()  # the diagnostics that were printed before the job
    options: CollectionOptions = CollectionOptions()  # noqa: RUF009 (frozen)
    was_reported: bool = False  # at the end of its last window
    lost: str = ""  # why the trace is not in its place


class Collection:
    def __init__(
        self,
        options: CollectionOptions,
        facts: PartFacts,
        environ: Mapping[str, str],
        say: Say,
        name: str | None = None,
    ) -> None:
        """`name` is that of a part to go on with."""
        self.options, self.facts, self._say = options, facts, say
        pattern = OutputPattern(options.output or "", os.environ, facts.pid)
        for warning in pattern.warnings():
            say(warning)
        self.part, self.spool, self._default_cap = self._create(
            pattern, name or part_name(secrets.token_hex(6))
        )
        self._environ = environ
        self._samplers: dict[str, SamplerProcess | None] = {}
        self.held, self.lost = HeldTapes(self.part.path), ""
        self.is_guarded = False  # against the job's removing its folder
        self._rescuer: Background | None = None
        self._checked_at = self._in_place_at = time.monotonic()
        if self.spool:
            with contextlib.suppress(OSError):  # the recorder starts one too
                copier.start_copier(self.spool, self.part.path, self.space_share_ppm)

    @property
    def space_share_ppm(self) -> int:
        return space_share_ppm(self.options.most_bytes, self._environ)

    @property
    def most_bytes(self) -> int:
        asked = self.options.most_bytes
        return tapes_share(self._default_cap if asked is None else asked, self._environ)

    def _create(self, pattern: OutputPattern, name: str) -> tuple[Part, Path | None, int]:
        def create() -> tuple[Path, Path | None, int]:
            run = create_run(pattern, self.facts.identity)
            root = spool_root_for(run.resolve())
            with refusing(run):
                Part(run / "parts" / name).create(self.facts, root and spool_folder(root, name))
            return run, root, default_cap(os.environ, run, root)

        try:
            run, spool_root, cap = call_with_timeout(create, _OUTPUT_TIMEOUT_S)
            answered = True
        except Abandoned:
            run, answered = pattern.folder(1), False
            spool_root = spool_root_for(run, assume_remote=True)
            if spool_root is None:
                raise RanktapeError(
                    f"{run} does not answer, and there is no local folder to record in meanwhile. "
                    "Set RANKTAPE_SPOOL to one."
                ) from None
            self._say(f"{run} does not answer; recording in {spool_root} until it does")
            cap = default_cap(os.environ, None, spool_root)

        part = Part(run / "parts" / name)
        spool = spool_root and spool_folder(spool_root, name)
        with refusing(spool or run):
            if spool:
                spool.mkdir(mode=0o700, parents=True)
                prove_writable(spool)
            if spool and not answered:
                write_json(spool / FACTS_FILE, asdict(self.facts))
            self._lock = hold_as_alive((spool or part.path) / LOCK_FILE)
        return part, spool, cap

    def start_samplers(
        self,
        recording: Mapping[str, str],
        with_host: bool,
        until_pid: int = 0,
        relay: str = "",
        most_gpus: int | None = None,
    ) -> None:
        """Starts the wanted samplers not yet running. They end with the job, or `until_pid`."""
        options, gpus = self.options, self.options.gpu_metrics
        wanted = {
            "sampler": gpus and self.facts.has_gpu_driver,
            "host_sampler": options.follows_threads or (with_host and options.host_metrics),
        }
        for module in (name for name in wanted if wanted[name] and name not in self._samplers):
            assignment = Assignment(
                devices=list(gpus.devices) if gpus else [],
                rate_hz=gpus.rate_hz if gpus else 0,
                job_pid=until_pid or self.facts.pid,
                sees_job=not until_pid,
                shared_as=self.facts.identity.job_key or str(self.part.run),
                visible=self._environ.get("CUDA_VISIBLE_DEVICES"),
                cpu_hz=options.cpu_hz,
                context_switches=options.context_switches,
                host_metrics=options.host_metrics,
                host_period_s=options.host_period_s,
                relay=relay,
                most_gpus=most_gpus,
            )
            self._samplers[module] = None
            try:
                self._samplers[module] = SamplerProcess(assignment, recording, module)
            except OSError as error:
                self._say(f"cannot start sampling: {error.strerror}. The job goes on.")

    def note(self, code: str, detail: str) -> None:
        """Leaves a diagnostic in the part."""
        if code not in self.facts.diagnostics:
            self.facts = replace(self.facts, diagnostics=self.facts.diagnostics | {code: detail})
            with contextlib.suppress(OSError):
                write_json((self.spool or self.part.path) / FACTS_FILE, asdict(self.facts))

    def _is_in_place(self) -> bool:
        with contextlib.suppress(OSError):
            lock = ((self.spool or self.part.path) / LOCK_FILE).stat()
            has_facts = bool(self.spool) or (self.part.path / FACTS_FILE).exists()
            return has_facts and os.path.samestat(lock, os.fstat(self._lock))
        return False

    def keep_in_place(self, now: float) -> None:
        """Checks the part while the job runs, which must not find a removed folder made again."""
        if not self.is_guarded or self.spool or now < self._checked_at + _CHECK_S:
            return  # a spool's copier does this for it
        self._checked_at = now
        with contextlib.suppress(OSError):
            if self._is_in_place():
                self._in_place_at = now
                self.held.add_unsent()
                if not self._rescuer or self._rescuer.is_done():
                    self.held.prune()
            elif now > self._in_place_at + _LEFT_TO_THE_JOB_S and self.part.run.parent.is_dir():
                self._restore()

    def _restore(self) -> None:
        def copy_back() -> None:
            os.setsid()  # so as to outlive the job's whole group
            self.held.copy_back()

        if self._rescuer:
            self._rescuer.signal(signal.SIGKILL)
        self.facts = restored_facts(self.facts, self.held)
        self.part.create(self.facts, None)
        former, self._lock = self._lock, hold_as_alive(self.part.path / LOCK_FILE)
        os.close(former)
        self._rescuer = Background(copy_back, kept=list(self.held.fds.values()))

    def _put_in_place(self) -> None:
        """Restores the part once the job has ended, or sets `lost`."""
        if self.spool:
            if not self._is_in_place():
                self.lost = f"the job removed {self.spool}, with what had not been copied yet"
            return
        try:
            if not self._is_in_place():
                self._restore()
            while self._rescuer and not self._rescuer.is_done(0.01) and self.held.lacking():
                pass
            # The heartbeat goes when the last tape is back.
            has_ended = self._rescuer and self._rescuer.is_done()
            if has_ended and (self.part.path / HEARTBEAT_FILE).exists():
                self.note("output_lost", "it could not all be copied back, as on a full disk")
        except OSError as error:
            self.lost = f"the job removed its folder, which cannot be made again: {cause_of(error)}"

    def end(self, end: PartEnd, waits_for_samplers: bool = True) -> None:
        for module, sampler in self._samplers.items():
            # One that sees the job end has its last samples to write, and then ends by itself.
            if sampler and waits_for_samplers:
                has_more = module == "sampler" or self.options.follows_threads or end.status
                sampler.end(at_once=end.job_goes_on or not has_more)
        if self.is_guarded:
            self._put_in_place()
        self.held.close()
        with contextlib.suppress(OSError):  # on a full disk, the tapes still say how it ended
            write_json((self.spool or self.part.path) / END_FILE, asdict(end))
        if end.job_goes_on:
            os.close(self._lock)

    def delete(self) -> None:
        """Deletes the part, and the run if that empties it. It may block, so call it in a child."""
        if self.spool:
            shutil.rmtree(self.spool, ignore_errors=True)
            time.sleep(copier.INTERVAL_S)  # in case the copier is in the middle of a pass
        shutil.rmtree(self.part.path, ignore_errors=True)
        remove_leftovers(self.part.run, {self.part.path.name})
        if os.listdir(self.part.run) == ["parts"]:
            with contextlib.suppress(OSError):
                self.part.path.parent.rmdir()
                self.part.run.rmdir()
