"""Writes the histories of a simulated data-parallel job under `monitor`, with no events."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ranktape.runformat.files import write_json
from ranktape.runformat.identity import Identity
from ranktape.runformat.part import END_FILE, Part, PartEnd, PartFacts
from ranktape.store.history import HEADER, MAGIC, PHASES, RECORD, VERSION, Records, checksums

START_NS = 1_790_000_000 * 10**9
SHARES = {"data": 0.01, "forward": 0.3, "backward": 0.55, "optimizer": 0.06, "other": 0.02}
TRANSFER = 0.06  # of a step
_STEPS_AT_ONCE = 4096
_SAMPLE_NS, _LINK_MB_PER_S = 2 * 10**9, 1200


@dataclass(frozen=True)
class Delay:
    """Extra time in a phase, or in `transfer`. With no `ranks`, it is on all."""

    phase: str
    ms: float
    since: int = 0
    until: int = 1 << 60
    ranks: Sequence[int] = ()
    every: int = 1


@dataclass(frozen=True)
class SlowLink:
    """What `rank` sends to the rank before it is slow, as in a ring."""

    rank: int
    slowness: float = 10
    since: int = 0
    until: int = 1 << 60


@dataclass(frozen=True)
class Job:
    ranks: int = 4
    steps: int = 1000
    step_ms: float = 100
    delays: Sequence[Delay] = ()
    has_links: bool = False  # TCP's figures of a ring, with a rank on each node
    slow_link: SlowLink | None = None
    noise: float = 0.02
    first_step: int = 0
    start_ns: int = START_NS
    start_up_s: float = 10
    ranks_per_node: int = 8
    attempt: int = 0
    seed: int = 0


def simulate(job: Job, numbers: np.ndarray, start_ns: int) -> Records:
    """Shape (ranks, steps). Each rank waits for the slowest, in its backward pass."""
    random = np.random.default_rng([job.seed, int(numbers[0])])
    records = np.zeros((job.ranks, len(numbers)), RECORD)
    own, transfer = records["own_ns"], np.full(len(numbers), 1e6 * TRANSFER * job.step_ms)
    pace = 1e6 * job.step_ms * random.lognormal(0, job.noise, records.shape)
    for phase, share in SHARES.items():
        own[..., PHASES.index(phase)] = share * pace
    for delay in job.delays:
        is_due = (numbers >= delay.since) & (numbers < delay.until) & (numbers % delay.every == 0)
        if delay.phase == "transfer":
            transfer += 1e6 * delay.ms * is_due
        elif is_due.any():
            ranks = list(delay.ranks or range(job.ranks))
            own[ranks, :, PHASES.index(delay.phase)] += 1e6 * delay.ms * is_due
    slowness = np.ones(records.shape)
    if link := job.slow_link:
        slowness[link.rank, (numbers >= link.since) & (numbers < link.until)] = link.slowness
        transfer += 1e6 * TRANSFER * job.step_ms * (slowness[link.rank] - 1)
    working = own.sum(axis=2)
    lengths = (working.max(axis=0) + transfer).astype(np.int64)
    records["in_collective_ns"][..., PHASES.index("backward")] = lengths - working
    records["step"], records["length_ns"] = numbers, lengths
    records["end_ns"] = start_ns + lengths.cumsum()
    records["calls"], records["overhead_ns"] = 4, 1e5
    if job.has_links:
        _add_links(records, slowness, 1e6 * TRANSFER * job.step_ms, random)
    return records


def _add_links(
    records: Records, slowness: np.ndarray, transfer_ns: float, random: np.random.Generator
) -> None:
    """A record has the latest sample, which is of an earlier step."""
    links, samples = records["link"], records["end_ns"][0] // _SAMPLE_NS
    sampled = (samples.searchsorted(samples) - 1).clip(min=0)
    for name, noise in (("rate", 0.1), ("delivery_rate", 0.3)):
        links[name] = (_LINK_MB_PER_S / slowness * random.lognormal(0, noise, links.shape))[
            :, sampled
        ]
    links["sent"] = (_LINK_MB_PER_S * transfer_ns / records["length_ns"])[:, sampled]
    links["sample"], links["source"] = samples % (1 << 16), 1 + np.arange(len(links))[:, None]
    links["target"] = np.roll(links["source"], 1, axis=0)


def sealed(records: Records) -> bytes:
    """One rank's, with their checksums."""
    records = records.copy()
    records["checksum"] = checksums(records)
    return records.tobytes()


def begin(run: Path, job: Job) -> list[Path]:
    """Makes a part for each node, and gives each rank's file, which has only its header."""
    paths = []
    for rank in range(job.ranks):
        host = f"node{rank // job.ranks_per_node}"
        part = Part(run / "parts" / f"{host}-{job.attempt:012x}")
        if not part.path.exists():
            identity = Identity(job_key="simulated", key_is_given=True)
            part.create(PartFacts(host, "torchrun train.py", 1, 1, job.start_ns, identity), None)
            (part.path / "tapes").mkdir()
        pid = 1000 * (job.attempt + 1) + rank
        paths.append(part.path / "tapes" / f"{pid}-{pid:016x}.steps")
        head = HEADER.pack(MAGIC, VERSION, RECORD.itemsize, pid, rank, job.ranks, pid)
        paths[-1].write_bytes(head)
    return paths


def append(paths: list[Path], records: Records) -> None:
    for path, own in zip(paths, records, strict=True):
        with path.open("ab") as file:
            file.write(sealed(own))


def write_history(run: Path, job: Job) -> int:
    """One attempt; call it again for another. Returns when its last step ended."""
    paths, end_ns = begin(run, job), job.start_ns + int(1e9 * job.start_up_s)
    numbers = job.first_step + np.arange(job.steps)
    for first in range(0, job.steps, _STEPS_AT_ONCE):
        records = simulate(job, numbers[first : first + _STEPS_AT_ONCE], end_ns)
        append(paths, records)
        end_ns = int(records["end_ns"][0, -1])
    for part in {path.parents[1] for path in paths}:
        write_json(part / END_FILE, asdict(PartEnd(end_ns + 10**9, 0)))
    return end_ns
