"""The few sentences that open the report. "Nobody" and "it cannot be told" are answers too."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ranktape.analysis.digest import MOST_IN_NO_PHASE
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.ledger import Ledger
from ranktape.analysis.goodput.thresholds import MIN_BADPUT
from ranktape.analysis.goodput.unmarked import UnmarkedTime
from ranktape.analysis.goodput.wording import at, cost_of
from ranktape.analysis.hidden_waits import HiddenWait
from ranktape.analysis.kinds import BADPUT, BALANCED, SINGLE, UNKNOWN, kind_named
from ranktape.analysis.last_entries import last_entries
from ranktape.analysis.report import Bottleneck, VerdictRow
from ranktape.analysis.stragglers.thresholds import BEYOND_SCHEDULING_NS, MIN_DELAY
from ranktape.analysis.summaries import phase_columns
from ranktape.diagnostics import CATALOG
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.store.capabilities import Capability
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.wording import as_runs, capitalised, counted, duration, named_ranks

_MIN_STEPS = 3  # with fewer, one slow step cannot be told from a slow rank
_MAIN_PHASE_SHARE = 0.3  # of a step; a smaller phase does not characterise it
_NOTABLE_PAUSES = 1.1  # times the mean step without them
_UNEVEN = 2  # times the shortest step, as a prefill among decodes is
_ALIKE = 0.9  # of the most launches that a GPU has
_MIN_JOINED = 0.25  # collectives in a step; a few at the start or in evaluations show nothing
_LARGE_WAIT = 0.25  # of a step; pipelines with enough micro-batches wait less
_NAME_THE_STEPS = "If the job has a loop, put an NVTX range around each turn, for --step-range."
_ANNOTATE_THE_STEPS = (
    "If the job has a loop, record several turns, each within jax.profiler.StepTraceAnnotation "
    "or tf.profiler.experimental.Trace with a step_num."
)
_PHASES = {
    "data": "waiting for the data loader",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer",
    "gc": "in garbage collection",
    "collective": "in collectives",
}


@dataclass
class Verdict:
    state: str  # the kind of its first finding, or `balanced`, `badput`, `single` or `unknown`
    summary: str
    advice: str = ""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    def as_row(self) -> VerdictRow:
        return {"state": self.state, "summary": self.summary, "advice": self.advice}


@dataclass(frozen=True)
class Recording:
    """What may keep the data from telling."""

    missing: list[int]
    ranks: int
    has_only_calls: bool  # collectives, of which it is not known when they ended
    has_whole_graphs: bool
    ambiguity: str | None  # why it may be several jobs

    @staticmethod
    def of(run: Run, attempt: int) -> "Recording":
        [facts] = run.stored_sql(load_query("analysis", "recording", attempt=attempt))
        [(ambiguity,)] = run.sql(
            "select min(message) from diagnostics where code = 'jobs_ambiguous'"
        )
        return Recording(**facts, ambiguity=ambiguity)


@dataclass(frozen=True)
class JobFacts:
    """What a verdict is made from when there is no fault."""

    recording: Recording
    breakdown: JobBreakdown
    matrix: StepMatrix | None
    noise_ns: float  # how far chance moves a rank from step to step
    ledger: Ledger | None
    unmarked: UnmarkedTime | None
    hidden_wait: HiddenWait | None


def reach_verdict(
    findings: list[Finding], facts: JobFacts, bottleneck: Callable[[], Bottleneck | None]
) -> Verdict:
    """Faults come first, then the ledger's largest avoidable entry, then what bounds the job."""
    faults = [finding for finding in findings if finding.is_fault]
    faults.sort(key=lambda fault: (-fault.gravity, -(fault.cost_ms_per_step or 0)))
    if faults:
        verdict = Verdict(faults[0].kind, faults[0].summary, faults[0].advice)
    elif told := next((note for note in findings if kind_named(note.kind).is_verdict), None):
        return Verdict(UNKNOWN.name, told.summary, told.advice)
    else:
        verdict = _without_fault(facts, bottleneck())
        told_too = [note.summary for note in findings if kind_named(note.kind).ends_verdict]
        verdict.summary = " ".join([verdict.summary, *told_too])
        # A job that stands still outside its window has no steps for that reason.
        if not facts.matrix and any(note.kind == "idle" or note.where for note in findings):
            verdict.advice = ""
    verdict.findings = faults
    verdict.notes = [finding for finding in findings if not finding.is_fault]
    return verdict


def _without_fault(facts: JobFacts, bottleneck: Bottleneck | None) -> Verdict:
    matrix, ledger, unmarked = facts.matrix, facts.ledger, facts.unmarked
    verdict = find_obstacle(facts.recording, facts.breakdown, matrix)
    if verdict is None:
        assert matrix
        verdict = _no_culprit(facts, matrix)
    bound, ranks = bottleneck["summary"] if bottleneck else "", verdict.summary
    if verdict.state == SINGLE.name and bottleneck:
        ranks = "" if matrix else "No steps were found."
    entries, run_ns = (ledger.avoidable(), ledger.run_ns) if ledger else ([], 0)
    largest = cost_of(entries[0], run_ns) if entries else ""
    is_large = bool(entries) and sum(entry.time_ns for entry in entries) >= MIN_BADPUT * run_ns

    if verdict.state == BALANCED.name and (is_large or any(entry.ranks for entry in entries)):
        verdict.state, ranks = BADPUT.name, "Within the steps, no rank stands out."
    elif verdict.state == BALANCED.name and unmarked and unmarked.is_avoidable(run_ns):
        verdict.state, ranks = BADPUT.name, "No rank stands out."
        largest, entries, unmarked = unmarked.summary, [], None
    elif verdict.state != BALANCED.name and not is_large:
        largest = ""
    step = _a_step(matrix, unmarked, bool(bottleneck)) if matrix else ""
    sentences = [bound, ranks, step, largest]
    bounds = [part["kind"] for part in bottleneck["parts"][:2]] if bottleneck else []
    if "loader" in bounds and entries and entries[0].kind == "data":
        sentences[-1] = largest if entries[0].where else ""  # it adds only the line
    elif verdict.state in (BADPUT.name, SINGLE.name):
        sentences = [largest, bound, ranks, step]
    return replace(verdict, summary=" ".join(filter(None, sentences)))


def _missing(recording: Recording) -> Verdict:
    missing = recording.missing
    subject = f"{counted(len(missing), 'rank')} {'is' if len(missing) == 1 else 'are'}"
    return Verdict(
        UNKNOWN.name,
        f"{subject} missing ({as_runs(missing)}) of the job's {recording.ranks:,}, so the data "
        "cannot tell which rank is slow.",
        "To compare the ranks, record every one, and give all their files together.",
    )


def _doubt(recording: Recording, breakdown: JobBreakdown, matrix: StepMatrix | None) -> str | None:
    """Why these may not be one job. Collectives that end together show that they are."""
    if matrix is None:
        return recording.ambiguity
    error_ns = breakdown.clock_error_ns
    are_linked = bool((breakdown.matches.collective >= 0).any())
    if are_linked and error_ns and error_ns < MIN_DELAY * np.median(matrix.step_ns):
        return None
    owners = {track.process_id for track in matrix.tracks}
    are_strangers = not are_linked and all(track.rank is None for track in matrix.tracks)
    if are_strangers and len(owners) > 1 and not recording.ambiguity:
        return f"{len(owners)} processes take steps, but state no rank and share no collective"
    return recording.ambiguity


def find_obstacle(
    recording: Recording, breakdown: JobBreakdown, matrix: StepMatrix | None
) -> Verdict | None:
    """The verdict on a job whose ranks cannot be compared, unless it has a fault."""
    if (doubt := _doubt(recording, breakdown, matrix)) is not None:
        summary = f"{doubt}. So the data cannot tell which is slow."
        return Verdict(UNKNOWN.name, summary, CATALOG["jobs_ambiguous"].remedy)
    if len(recording.missing) > recording.ranks / 2:
        return _missing(recording)
    is_session = any(
        Capability.SESSIONS in it["capabilities"] for it in breakdown.processes.values()
    )
    advice = _ANNOTATE_THE_STEPS if is_session else _NAME_THE_STEPS
    if matrix is None and recording.ranks < 2 and len(breakdown.gpus) < 2:
        return Verdict(SINGLE.name, "There is one rank, and no steps were found.", advice)
    if matrix is None:
        noun = "rank" if recording.ranks > 1 else "GPU"
        summary = f"No steps were found to compare, so the data cannot tell which {noun} is slow."
        computing_ns = [int(gpu.whole["compute_ns"][0]) for gpu in breakdown.gpus]
        if len(computing_ns) > 1 and np.ptp(computing_ns) < MIN_DELAY * max(computing_ns):
            summary = f"The {len(computing_ns):,} GPUs compute equally long. No steps were found."
        return Verdict(UNKNOWN.name, _longest_wait(breakdown) + summary, advice)
    if _share_out_unlike_work(breakdown, matrix):
        summary = "One process drives these GPUs, and they are not seen to do the same work."
        return Verdict(UNKNOWN.name, summary)
    if recording.has_only_calls and len(matrix.tracks) > 1:
        return Verdict(
            UNKNOWN.name,
            "The collectives' ends were not recorded, so waiting cannot be told from working.",
            "Record again with -t cuda; `ranktape status` says whether CUPTI is found.",
        )
    return None


def _longest_wait(breakdown: JobBreakdown) -> str:
    """A sentence and a space, if a rank waits for much of its GPU's time."""
    matches = breakdown.matches
    rows = np.flatnonzero(matches.depends & (matches.calls.rank >= 0))
    if not len(rows) or not breakdown.gpus:
        return ""
    ranks, of_row = np.unique(matches.calls.rank[rows], return_inverse=True)
    waits_ns = np.bincount(of_row, matches.wait_ns[rows])
    span_ns = max(gpu.whole["end_ns"][0] - gpu.whole["start_ns"][0] for gpu in breakdown.gpus)
    if waits_ns.max() < _LARGE_WAIT * span_ns:
        return ""
    return (
        f"Rank {ranks[waits_ns.argmax()]} waits {duration(waits_ns.max())} for others to enter "
        f"collectives, and rank {ranks[waits_ns.argmin()]} only {duration(waits_ns.min())}. "
    )


def _share_out_unlike_work(breakdown: JobBreakdown, matrix: StepMatrix) -> bool:
    """The GPUs of one process may hold different layers or experts, and then are no peers."""
    owners = {track.process_id for track in matrix.tracks}
    if len(owners) > 1 or len(matrix.tracks) < 2:
        return False
    devices = {track.device for track in matrix.tracks}
    counts = [
        gpu.steps["launches"].sum()
        for gpu in breakdown.gpus
        if gpu.process_id in owners and gpu.device in devices
    ]
    return bool(min(counts) < _ALIKE * max(counts))


def _no_culprit(facts: JobFacts, matrix: StepMatrix) -> Verdict:
    recording, breakdown, noise_ns = facts.recording, facts.breakdown, facts.noise_ns
    if recording.missing:
        verdict = _missing(recording)
        if facts.hidden_wait:
            verdict.summary += f" {facts.hidden_wait.summary}"
        elif len(matrix.tracks) > 1:
            verdict.summary += " Of the others, none stands out."
        return verdict
    if len(matrix.tracks) == 1:
        if recording.ranks > 1:
            return Verdict(SINGLE.name, "One rank alone takes steps, so there is none to compare.")
        return Verdict(SINGLE.name, "There is one rank, so none to compare.")
    if recording.has_whole_graphs:
        return Verdict(
            UNKNOWN.name,
            "CUDA graphs were traced as wholes, which hides the waits in them.",
            "Record again with --cuda-graph-trace=node.",
        )
    if hidden := facts.hidden_wait:
        return Verdict(UNKNOWN.name, hidden.summary, hidden.advice)
    if len(matrix.numbers) < _MIN_STEPS:
        count = "One step is" if len(matrix.numbers) == 1 else "Two steps are"
        summary = f"{count} too few to tell a slow rank from chance. {_latest(breakdown, matrix)}"
        return Verdict(UNKNOWN.name, summary.strip(), "Record five steps or more.")
    if matrix.is_opaque and (hidden_in_calls := _hidden_in_calls(matrix)):
        return Verdict(UNKNOWN.name, hidden_in_calls)
    owners = {track.process_id for track in matrix.tracks}
    subject = counted(len(matrix.tracks), "rank" if len(owners) == len(matrix.tracks) else "GPU")
    if not matrix.is_opaque and not _are_waits_seen(breakdown, matrix):
        return Verdict(
            UNKNOWN.name,
            f"None of the {subject} works clearly longer than the others. No collective "
            "is seen to join them, so if they keep in step in another way, a slow one looks like "
            "the rest.",
        )
    generates = np.array([track.marked.capabilities.generates for track in matrix.tracks])
    if (waiting := _large_waits(facts, matrix)) and 0 < generates.sum() < len(generates):
        learners, generators = (named_ranks(matrix.ranks(own)) for own in (~generates, generates))
        return Verdict(
            UNKNOWN.name,
            f"The learners ({learners}) and the generators ({generators}) take turns, and within "
            f"each role none stands out. {waiting}.",
            "To hide those waits, generate the next rollouts while the learners train.",
        )
    if waiting:
        return Verdict(
            UNKNOWN.name,
            f"{waiting}, and the data cannot tell for which rank: none is steadily slower than its "
            "peers. The late rank may change, stages may take turns, or most may be slow.",
        )
    summary = f"The {subject} are balanced: none holds the others up."
    if noise_ns > MIN_DELAY * np.median(matrix.step_ns):
        summary += f" Chance moves a rank by about {duration(noise_ns)} from step to step."
    return Verdict(BALANCED.name, summary)


def _hidden_in_calls(matrix: StepMatrix) -> str | None:
    """Why a slow rank may look like the rest, where each step is one call."""
    framework = matrix.tracks[0].marked.capabilities.framework
    if not matrix.keeps_in_step or not np.median(matrix.asleep_ns.max(axis=0)):
        return (
            "No rank's steps take clearly longer than the others'. They are not seen to wait for "
            f"each other inside {framework}, so if they wait by spinning, as on a GPU or under "
            "MPI, a slow one looks like the rest."
        )
    shared_ns = float(np.median(matrix.asleep_ns.min(axis=0)))
    if shared_ns < _LARGE_WAIT * np.median(matrix.step_ns):
        return None
    return (
        f"No rank works clearly longer than the others. But all sleep for "
        f"{duration(shared_ns)} of a step, inside {framework}, and the data cannot tell whether "
        "they wait for the network, a server or a GPU."
    )


def _are_waits_seen(breakdown: JobBreakdown, matrix: StepMatrix) -> bool:
    """Whether most steps have a collective that a rank could have waited in."""
    matches = breakdown.matches
    joining = matches.depends[matrix.calls_of(0, matches)].sum()
    return bool(joining >= _MIN_JOINED * len(matrix.numbers))


def _large_waits(facts: JobFacts, matrix: StepMatrix) -> str | None:
    steady = matrix.without_pauses()
    waits_ns = np.median(steady.waiting_ns, axis=1)
    least_ns = max(
        _LARGE_WAIT * np.median(steady.step_ns), 0 if matrix.on_gpu else BEYOND_SCHEDULING_NS
    )
    run_ns = facts.ledger.run_ns if facts.ledger else matrix.run_ns
    is_waiting = (waits_ns > least_ns) & (waits_ns * len(matrix.numbers) > MIN_BADPUT * run_ns)
    if not is_waiting.any():
        return None
    ranks = matrix.ranks(is_waiting)
    who = capitalised(named_ranks(ranks)) if ranks else "A GPU"
    verb = "wait" if len(ranks) > 1 else "waits"
    return f"{who} {verb} for others for {duration(waits_ns[is_waiting].mean())} in a median step"


def _a_step(matrix: StepMatrix, unmarked: UnmarkedTime | None, has_headline: bool) -> str:
    with_pauses_ns, matrix = matrix.step_ns.mean(), matrix.without_pauses()
    step_ns, phases = matrix.step_ns.mean(), phase_columns(matrix.times.mean(axis=(0, 1)))
    parts = {words: phases[name] for name, words in _PHASES.items()}
    largest = max(parts, key=parts.__getitem__)
    share = parts[largest] / step_ns
    # Much time in no phase may be theirs too.
    is_told = has_headline and (
        largest in (_PHASES["data"], _PHASES["collective"])
        or phases["other"] > MOST_IN_NO_PHASE * step_ns
    )
    mostly = f", {share:.0%} of it {largest}" if share > _MAIN_PHASE_SHARE and not is_told else ""
    if unmarked and (outside := min(unmarked.step_ns / step_ns, 1)) > share:
        mostly = f", {outside:.0%} of it outside the model{at(unmarked.where)}"
    subject = "A step, guessed from what repeats," if matrix.is_guessed else "A step"
    if len(matrix.numbers) == 1 and not matrix.is_guessed:
        return f"The one marked step takes {duration(step_ns)}{mostly}."
    if matrix.varies and matrix.step_ns.max() > _UNEVEN * matrix.step_ns.min():
        shortest, longest = duration(matrix.step_ns.min()), duration(matrix.step_ns.max())
        return f"Steps take from {shortest} to {longest}, and {duration(step_ns)} on average."
    if with_pauses_ns > _NOTABLE_PAUSES * step_ns:
        subject += " without a pause"
    return f"{subject} takes {duration(step_ns)} on average{mostly}."


def _latest(breakdown: JobBreakdown, matrix: StepMatrix) -> str:
    entries = last_entries(breakdown, matrix)
    if (track := entries.usual) is None or (rank := matrix.tracks[track].rank) is None:
        return ""
    last, matched = entries.last[track], entries.matched[track]
    return f"Rank {rank} enters {last:,} of {counted(matched, 'collective')} last."
