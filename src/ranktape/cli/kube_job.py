"""`kube status`, `start`, `stop` and `collect`: what is asked of all of a job's pods."""

import argparse
import sys
import time
from collections import defaultdict
from dataclasses import asdict, replace

from ranktape.app.messages import say
from ranktape.cli.flags.meaning import collecting_from
from ranktape.cli.kube_flags import for_pods
from ranktape.kube.kubectl import Kubectl, sentence
from ranktape.kube.layout import RUN
from ranktape.kube.pod_problems import delivery_failure
from ranktape.kube.pods import NoSuchJob, Pod, ask_each, find_job, why_absent
from ranktape.record.output import refusing
from ranktape.record.sessions import Message
from ranktape.runformat.files import taking_turns
from ranktape.runformat.naming import is_url, run_folder
from ranktape.transfer.names import named_within, refuse_misspelt_url
from ranktape.util.errors import RanktapeError
from ranktape.util.wording import listed

_LOOK_AGAIN_S = 2
_STATES = {
    "Collection": "recording",
    "DelayedCollection": "waiting for its delay",
    "RangeCollection": "waiting for its window",
    "Launched": "not recording",
}


def _find(options: argparse.Namespace, waits: bool = False) -> tuple[Kubectl, list[Pod]]:
    given = {name: getattr(options, name) for name in ("namespace", "context", "kubeconfig")}
    kubectl, has_said = Kubectl({name: value for name, value in given.items() if value}), False
    while True:
        try:
            return kubectl, find_job(kubectl, options.job)
        except NoSuchJob as absence:
            if not waits:
                raise RanktapeError(why_absent(kubectl, absence)) from None
            if not has_said:
                say(f"waiting, since {why_absent(kubectl, absence)}")
        has_said = True
        time.sleep(_LOOK_AGAIN_S)


def status(options: argparse.Namespace) -> int:
    from ranktape.render.rows import WRITERS

    kubectl, pods = _find(options)
    answers = ask_each(kubectl, pods, {"verb": "status"})
    rows = [_status_row(pod, answer) for pod, answer in zip(pods, answers, strict=True)]
    columns = ["pod", "node", "phase", "state", "megabytes", "kept", "problem"]
    if options.format != "table":
        WRITERS[options.format](columns, rows, sys.stdout)
        return 0
    WRITERS["table"](columns[:-1], [row[:-1] for row in rows], sys.stdout)
    sys.stdout.flush()
    _say_by_cause({row[0]: row[-1] for row in rows if row[-1]})
    return 0


def _status_row(pod: Pod, answer: Message) -> tuple[str, str, str, str, float, str, str]:
    state, problem = _STATES.get(answer.get("state", ""), "not recording"), answer.get("problem")
    if answer.get("failed"):
        state = "ended" if pod.has_ended else "no answer" if pod.can_answer else "not recording"
        problem = answer["said"] if pod.can_answer else ""
    elif answer["is_over"]:
        state = "ending"
    elif not answer["has_process"] and not problem:
        state = "no process yet"
    age_s, kept = answer.get("delivered_s_ago"), ""
    if config := pod.config:
        kept = "in storage" if is_url(config.output) else "on a volume"
        if not config.output:
            kept = "nowhere" if pod.has_ended else "only in the pod"
        elif delivery_failure(pod.raw):
            kept = f"not all {kept}"
        elif not answer.get("failed"):
            kept += f", {age_s:,.0f} s ago" if age_s else ", not yet"
    size = round(answer.get("bytes", 0) / 1e6, 1)
    node = pod.raw["spec"].get("nodeName", "")
    return pod.name, node, pod.phase, state, size, kept, str(problem or pod.warning)


def _say_by_cause(causes: dict[str, str]) -> None:
    by_cause = defaultdict(list)
    for pod, cause in causes.items():
        by_cause[cause].append(pod)
    for cause, pods in by_cause.items():
        say(f"{listed(pods)}: {sentence(cause)}")


def _steer(options: argparse.Namespace, request: Message) -> int:
    kubectl, found = _find(options)
    pods = [pod for pod in found if not pod.has_ended] or found
    answers = dict(zip((pod.name for pod in pods), ask_each(kubectl, pods, request), strict=True))
    failures = {pod: str(row["said"]) for pod, row in answers.items() if row.get("failed")}
    _say_by_cause({pod: _in_pods_words(said) for pod, said in failures.items()})
    if done := [row["said"] for pod, row in answers.items() if pod not in failures]:
        state = "waiting for the window." if done[0].startswith("waiting") else "recording."
        collect = f"stopped. The job goes on. Next: ranktape kube collect {pods[0].place.job}"
        say(f"{len(done)} of {len(pods)} pods: {collect if request['verb'] == 'stop' else state}")
    return int(bool(failures))


def _in_pods_words(said: str) -> str:
    return said.replace(f" into {RUN}", "").replace("`ranktape st", "`ranktape kube st")


def start(options: argparse.Namespace) -> int:
    if options.output:
        options.parser.error(
            "-o is for `kube collect`; where pods keep their parts is fixed when they are made"
        )
    collecting = for_pods(collecting_from(options))
    for line in collecting.unrecorded:
        say(line)
    wanted = asdict(replace(collecting, starts_later=False, unrecorded=()))
    began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return _steer(options, {"verb": "start", "options": wanted, "recording": began})


def stop(options: argparse.Namespace) -> int:
    return _steer(options, {"verb": "stop", "keep_s": options.keep})


def collect(options: argparse.Namespace) -> int:
    from ranktape.kube.gathering import Gathering
    from ranktape.render.progress import ShownProgress

    refuse_misspelt_url(options.output or "")
    if is_url(options.output or ""):
        options.parser.error("-o takes a folder's name; `ranktape copy` sends that to a URL")
    kubectl, pods = _find(options, waits=options.follow)
    run = run_folder(named_within(options.output or "./", pods[0].place.job))
    _say_by_cause({pod.name: pod.warning for pod in pods if not pod.config})
    if not any(pod.config for pod in pods):
        return 1
    with refusing(run), ShownProgress(sys.stderr) as progress:
        (run / "parts").mkdir(parents=True, exist_ok=True)
        progress.begin("Collecting", 0)
        gathering = Gathering(kubectl, pods, run.absolute(), progress)
        with taking_turns(run / ".turn"):
            try:
                gathering.gather(options.follow, say)
            except KeyboardInterrupt:
                say(f"what has arrived is kept in {run}. Run this again to go on.")
                raise
    _say_by_cause(gathering.failures)
    if not (parts := gathering.parts()):
        if gathering.failures and all(pod.has_ended for pod in pods):
            return 1
        raise RanktapeError(
            "no pod has a trace to give. `ranktape kube status` says why, and "
            "`ranktape kube start` begins a recording."
        )
    from ranktape.app.collected_run import report_collected

    report_collected(run, parts)
    return int(bool(gathering.failures))
