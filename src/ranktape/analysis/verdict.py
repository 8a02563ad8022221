"""The few sentences that open the report. "Nobody" and "it cannot be told" are answers too."""

from dataclasses import dataclass, field

import numpy as np

from ranktape.analysis.findings import FAULTS, Finding, counted, duration
from ranktape.analysis.notes import normal_pauses
from ranktape.analysis.stops import find_stops
from ranktape.analysis.stragglers.judge import Judgement, judge
from ranktape.analysis.stragglers.suspects import LEAST_DELAY
from ranktape.analysis.summaries import phase_columns
from ranktape.analysis.timing.grid import Grid
from ranktape.analysis.timing.survey import Survey
from ranktape.diagnostics import CATALOG
from ranktape.queries import load_query
from ranktape.store.overview import as_runs
from ranktape.store.run import Run

_FEWEST_STEPS = 3
_NAME_THE_STEPS = "If the job has a loop, record a few turns, and name its range with --step-range."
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
    state: str  # the kind of its first finding, or `balanced`, `single` or `unknown`
    summary: str
    advice: str = ""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    replay: dict[str, float] | None = None


@dataclass(frozen=True)
class _Recording:
    """What may keep the data from telling."""

    missing: list[int]
    ranks: int
    has_only_calls: bool  # collectives, of which it is not known when they ended
    has_whole_graphs: bool
    ambiguity: str | None  # why it may be several jobs


def reach_verdict(run: Run, survey: Survey, grid: Grid | None) -> Verdict:
    [facts] = run.sql(load_query("analysis", "recording", attempt=survey.attempt)).to_pylist()
    recording = _Recording(**facts)
    obstacle = _obstacle(recording, survey, grid)
    can_compare = grid and not obstacle and len(grid.lanes) > 1
    judgement = judge(run, survey, grid) if grid and can_compare else Judgement()
    said = [*find_stops(run, survey.attempt), *judgement.findings]
    said += normal_pauses(survey, grid) if grid else ()
    findings = sorted((it for it in said if it.is_fault), key=lambda it: FAULTS.index(it.kind))
    if findings:
        verdict = Verdict(findings[0].kind, findings[0].summary, findings[0].advice)
    elif obstacle:
        verdict = obstacle
    else:
        assert grid
        verdict = _no_culprit(recording, survey, grid, judgement)
    verdict.findings, verdict.replay = findings, judgement.replay
    verdict.notes = [it for it in said if not it.is_fault]
    return verdict


def _missing(recording: _Recording) -> Verdict:
    missing = recording.missing
    subject = f"{counted(len(missing), 'rank')} {'is' if len(missing) == 1 else 'are'}"
    return Verdict(
        "unknown",
        f"{subject} missing ({as_runs(missing)}) of the job's {recording.ranks:,}, so the data "
        "cannot tell which rank is slow.",
        "Record every rank, and give all their files together.",
    )


def _doubt(recording: _Recording, survey: Survey, grid: Grid | None) -> str | None:
    """Why these may not be one job. Collectives that end together show that they are."""
    if grid is None:
        return recording.ambiguity
    error_ns = survey.clock_error_ns
    are_linked = bool((survey.exchanges.collective >= 0).any())
    if are_linked and error_ns and error_ns < LEAST_DELAY * np.median(grid.step_ns):
        return None
    owners = {lane.process_id for lane in grid.lanes}
    are_strangers = not are_linked and all(lane.rank is None for lane in grid.lanes)
    if are_strangers and len(owners) > 1 and not recording.ambiguity:
        return f"{len(owners)} processes take steps, but state no rank and share no collective"
    return recording.ambiguity


def _obstacle(recording: _Recording, survey: Survey, grid: Grid | None) -> Verdict | None:
    if (doubt := _doubt(recording, survey, grid)) is not None:
        summary = f"{doubt}. So the data cannot tell which is slow."
        return Verdict("unknown", summary, CATALOG["jobs_ambiguous"].remedy)
    if len(recording.missing) > recording.ranks / 2:
        return _missing(recording)
    if grid is None and recording.ranks < 2 and len(survey.gpus) < 2:
        return Verdict("single", "There is one rank, and no steps were found.", _NAME_THE_STEPS)
    if grid is None:
        noun = "rank" if recording.ranks > 1 else "GPU"
        summary = f"No steps were found to compare, so the data cannot tell which {noun} is slow."
        return Verdict("unknown", summary, _NAME_THE_STEPS)
    if recording.has_only_calls and len(grid.lanes) > 1:
        return Verdict(
            "unknown",
            "The collectives' ends were not recorded, so waiting cannot be told from working.",
            "Record again with -t cuda; `ranktape status` says whether CUPTI is found.",
        )
    return None


def _no_culprit(recording: _Recording, survey: Survey, grid: Grid, judgement: Judgement) -> Verdict:
    step = _a_step(grid.without_pauses())
    if recording.missing:
        verdict = _missing(recording)
        others = " Of the others, none stands out." * (len(grid.lanes) > 1)
        verdict.summary += f"{others} {step}"
        return verdict
    if len(grid.lanes) == 1:
        return Verdict("single", f"There is one rank, so none to compare. {step}")
    if recording.has_whole_graphs:
        return Verdict(
            "unknown",
            f"CUDA graphs were traced as wholes, which hides the waits in them. {step}",
            "Record again with --cuda-graph-trace=node.",
        )
    if len(grid.numbers) < _FEWEST_STEPS:
        count = "One step is" if len(grid.numbers) == 1 else "Two steps are"
        summary = f"{count} too few to tell a slow rank from chance. {_latest(survey, grid)}"
        return Verdict("unknown", summary.strip(), "Record five steps or more.")
    if grid.is_opaque:
        return Verdict(
            "unknown",
            f"No rank's steps take clearly longer than the others'. {step} Waits inside TensorFlow "
            "are not recorded, so where workers keep in step, a slow one looks like the rest.",
        )
    owners = {lane.process_id for lane in grid.lanes}
    subject = counted(len(grid.lanes), "rank" if len(owners) == len(grid.lanes) else "GPU")
    summary = f"The {subject} are balanced: none holds the others up. {step}"
    if judgement.noise_ns > LEAST_DELAY * np.median(grid.step_ns):
        summary += (
            f" Chance moves a rank by about {duration(judgement.noise_ns)} from step to step."
        )
    return Verdict("balanced", summary)


def _a_step(grid: Grid) -> str:
    step_ns, phases = grid.step_ns.mean(), phase_columns(grid.times.mean(axis=(0, 1)))
    parts = {words: phases[name] for name, words in _PHASES.items()}
    largest = max(parts, key=lambda it: parts[it])
    share = parts[largest] / step_ns
    mostly = f", {share:.0%} of it {largest}" if share > 0.3 else ""
    subject = "A step, guessed from what repeats," if grid.is_guessed else "A step"
    return f"{subject} takes {duration(step_ns)}{mostly}."


def _latest(survey: Survey, grid: Grid) -> str:
    exchanges = survey.exchanges
    counts = [int(exchanges.is_last[lane.calls].sum()) for lane in grid.lanes]
    lane = grid.lanes[int(np.argmax(counts))]
    matched = int((exchanges.collective[lane.calls] >= 0).sum())
    if lane.rank is None or max(counts) <= matched / 2:
        return ""
    return f"Rank {lane.rank} enters {max(counts):,} of {counted(matched, 'collective')} last."
