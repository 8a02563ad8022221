"""One real cluster serves all of these, since it takes long to start."""

import contextlib
import json
import os
import re
import shutil
import struct
from pathlib import Path

import pytest
from support.cluster import ADDRESS, UNSCHEDULED
from support.commands import PROGRAMS, RANKTAPE, ranktape, run, started, wait_until
from support.gpu import UUIDS, machine
from support.images import RANKTAPE_IMAGE
from support.native import program
from support.node import PAUSE_IMAGE
from support.peers import peer
from support.runs import codes, column, rows, value
from support.storage import BUCKET, ObjectServer
from support.verdicts import blamed, report_on
from support.workloads import (
    EXAMPLES,
    RESTRICTED,
    added,
    apply,
    example,
    indexed_job,
    kube,
    kubeflow_pods,
    mounting,
    pod,
)

from ranktape import RanktapeError
from ranktape.kube import reader
from ranktape.kube.kubectl import Kubectl
from ranktape.kube.pod.disk_quota import size_of
from ranktape.kube.pods import Pod
from ranktape.record.control import Control

INJECTED = ["ranktape-setup", "ranktape-probe-0", "ranktape"]
STEPPER = ("python", "/app/stepper.py")


def control_page(running_pod):
    return Control(running_pod.data / "control", None)


def wait_for_steps(pods, count):
    """The page counts steps and collectives, in a window or not; here each step has one."""
    pages = [control_page(it).page for it in pods]
    goals = [it.progress + 2 * count for it in pages]
    wait_until(lambda: all(it.progress >= goal for it, goal in zip(pages, goals, strict=True)), 150)


def training_job(cluster, namespace, flags, steps, **annotations):
    """examples/kubernetes/job.yaml, in a namespace that enforces the strictest level."""
    cluster.api.call(
        "PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": RESTRICTED}}
    )
    service, job = example("job")
    template = job["spec"]["template"]
    given = {"flags": flags, **annotations}
    template["metadata"]["annotations"] |= {f"ranktape/{key}": it for key, it in given.items()}
    arguments = [f"--steps={steps}", "--slow-ms=100"]
    template["spec"]["containers"][0] |= {"args": arguments, "imagePullPolicy": "Never"}
    cluster.mount_packages(namespace, [template])
    return service, job


@contextlib.contextmanager
def following(namespace, *arguments):
    with started(*RANKTAPE, "kube", "collect", "--follow", "-n", namespace, *arguments) as process:
        yield process


def outcome(process):
    said = "".join(process.communicate(timeout=150))
    assert process.returncode == 0, said
    return said


def tensorflow_packages():
    [folder] = peer("tensorflow", "python").parents[1].glob("lib/*/site-packages")
    return folder


def test_labelled_pods_come_back_injected_and_others_untouched(cluster):
    namespace = f"{UNSCHEDULED}-kinds"
    cluster.api.make_namespace(namespace)
    apply(namespace, *example("job"), *example("statefulset"), pod("plain", labels={}))
    wait_until(lambda: len(cluster.api.pods(namespace)) == 7)
    plain, *others = cluster.api.pods(namespace)
    for name in ("pytorchjob", "tfjob"):
        others += [cluster.admitted(it) for it in kubeflow_pods(*example(name))]

    assert "ranktape" not in json.dumps(plain["spec"])
    assert [added(it) for it in others] == [INJECTED] * 14
    [trainer], [written] = (
        others[2]["spec"]["containers"],
        example("job")[1]["spec"]["template"]["spec"]["containers"],
    )
    assert (trainer["image"], trainer["command"]) == (written["image"], written["command"])
    assert {it["name"] for it in trainer["env"]} - {it["name"] for it in written["env"]} == {
        "JOB_COMPLETION_INDEX"
    }


@pytest.mark.parametrize("label", ["ranktape", "nvidia-devtools-sidecar-injector"])
def test_a_label_on_the_pod_or_its_namespace_turns_it_on(cluster, label):
    namespace = f"{UNSCHEDULED}-{label}"
    cluster.api.make_namespace(namespace, **{label: "enabled"})

    assert added(cluster.admitted(pod("a", labels={label: "enabled"}))) == INJECTED
    assert added(cluster.admitted(pod("a", labels={}), namespace)) == INJECTED
    assert added(cluster.admitted(pod("a", labels={label: "enabled"}), namespace)) == INJECTED
    assert added(cluster.admitted(pod("a", labels={label: "disabled"}), namespace)) == []


def test_a_guaranteed_pod_stays_so(cluster):
    given = pod("a")
    given["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "8", "memory": "9Gi"}}

    assert cluster.admitted(given)["status"]["qosClass"] == "Guaranteed"


def test_a_mistake_in_an_annotation_costs_only_the_recording_and_is_told(cluster):
    said = apply(UNSCHEDULED, pod("typo", flags="--dureation 5")).stderr
    shown = kube(UNSCHEDULED, "status", "typo")

    assert added(cluster.api.pods(UNSCHEDULED)[0]) == []
    assert "did you mean --duration" in said
    assert "did you mean --duration" in shown.stderr


def test_a_job_with_no_pods_is_explained_and_can_be_waited_for(cluster):
    namespace = f"{UNSCHEDULED}-limited"
    cluster.api.make_namespace(namespace)
    most = {"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}
    apply(
        namespace,
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": most},
    )
    with started(*RANKTAPE, "kube", "collect", "--follow", "-n", namespace) as waiting:
        assert f"waiting, since no pod in the namespace {namespace}" in waiting.stderr.readline()
    apply(namespace, *example("job"))
    wait_until(lambda: cluster.api.get(f"/api/v1/namespaces/{namespace}/events")["items"])

    said = kube(namespace, "status", "train", status=1).stderr

    assert "maximum cpu usage per Container is 500m" in said and "sidecar.resources" in said


def test_a_root_job_keeps_its_trace_on_a_volume_that_only_root_may_write(cluster, namespace):
    """It names no user, as most do. At the end, `collect` reads the volume through a pod."""
    volume = cluster.claim(namespace, "traces", mode=0o755)
    os.chown(volume, 1234, 1234)
    run("kubectl", "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")
    apply(namespace, indexed_job(pod("plain", *STEPPER, "20x50", volume="traces"), 2))

    pods = cluster.running(namespace, 2)
    kube(namespace, "collect", "--follow")

    assert [(it.phase, it.exit_code("ranktape")) for it in pods] == [("Succeeded", 0)] * 2
    for found in ("plain", volume / "plain"):
        assert [(it["rank"], it["state"], it["steps"]) for it in report_on(found)["ranks"]] == [
            (rank, "finished", 20) for rank in range(2)
        ]
        assert codes(found) == set()


@pytest.mark.slow
def test_pods_have_no_route_out_and_the_image_has_what_they_import(cluster, namespace, request):
    clients = "s3fs, gcsfs" if request.config.getoption("--whole-image") else "s3fs"
    code = (
        f"import {clients}, adbc_driver_sqlite.dbapi, botocore.session, pyarrow.parquet\n"
        "for service in 's3', 'sts', 'sso', 'sso-oidc':\n"
        "    botocore.session.Session().get_service_model(service)\n"
        "print(open('/proc/net/route').read())"
    )
    job = pod("own", "/opt/ranktape/bin/python", "-c", code, image=RANKTAPE_IMAGE, labels={})
    apply(namespace, job)

    [own] = cluster.ended(namespace)

    assert own.phase == "Succeeded", own.log("main")
    assert [it.split()[1] for it in own.log("main").strip().splitlines()[1:]] == ["00004D0A"]
    assert run("ip", "route").stdout.split()[::9] == ["10.77.0.0/16"]


@pytest.mark.slow
def test_four_pods_with_no_shared_volume_give_one_run_and_the_verdict(cluster, namespace, names):
    objects = training_job(cluster, namespace, "", 30, volume="", linger="30")
    pods = cluster.start(namespace, *objects, count=4)

    said = kube(namespace, "collect", "--follow").stdout

    assert [it.phase for it in pods] == ["Succeeded"] * 4
    report = report_on("train")
    assert blamed(report) == [("straggler", [2], "data")]
    assert [(it["rank"], it["host"], it["state"], it["steps"]) for it in report["ranks"]] == [
        (rank, f"train-{rank}", "finished", 30) for rank in range(4)
    ]
    assert re.match(r"Rank 2 \(pod train-2-\w+ on node-1\) delays every step", said)
    assert codes("train") == set()
    assert value("select count(distinct name) from metrics", "train") > 3


@pytest.mark.slow
def test_windows_commands_crashes_and_a_kill_in_a_job_that_goes_on(cluster, namespace, names):
    volume = cluster.claim(namespace, "traces")
    objects = training_job(cluster, namespace, "--steps 3:8", 100_000)
    pods = cluster.start(namespace, *objects, count=4)

    # The window ends, and training goes on.
    wait_for_steps(pods, 15)
    assert not any(control_page(it).is_open for it in pods)
    assert "4 of 4 pods: recording" in kube(namespace, "start", "train", "--keep", "600s").stderr
    assert all(control_page(it).is_open for it in pods)
    wait_for_steps(pods, 5)
    assert "4 of 4 pods: stopped" in kube(namespace, "stop").stderr
    assert not any(control_page(it).is_open for it in pods)

    # A sidecar crashes, and takes up its recording again.
    kube(namespace, "start")
    kept, killed = pods[2:]
    kept.execute("ranktape", "sh", "-c", "set -- $(cat /proc/1/task/1/children); kill -9 $1")
    killed.kill("ranktape")
    wait_for_steps(pods, 10)
    wait_until(
        lambda: (
            {"running"} == killed.container("ranktape")["state"].keys()
            and killed.container("ranktape")["restartCount"] == 1
        )
    )
    status = json.loads(kube(namespace, "status", "--format=json").stdout)
    assert [(it["state"], it["problem"]) for it in status] == [("recording", "")] * 4
    assert "starts again" in kept.log("ranktape")
    assert kept.container("ranktape")["restartCount"] == 0  # a Job counts it towards backoffLimit

    # All of one pod is killed, so what it recorded is only on the volume.
    def delivered_steps():
        shutil.copytree(volume / "train.ranktape", "seen.ranktape", dirs_exist_ok=True)
        counts = column("select count(*) from steps where rank = 1", "seen")
        return counts[0] if counts[0] >= 10 else None

    delivered = wait_until(delivered_steps)
    pods[1].kill("ranktape", "trainer")
    cluster.ended(namespace, 4)
    said = kube(namespace, "collect").stdout

    report = report_on("train")
    assert blamed(report)[0][:2] == ("dead_rank", [1])
    assert re.match(r"Rank 1 \(pod train-1-\w+ on node-1\) died first, killed by SIGKILL", said)
    assert report["ranks"][1]["steps"] >= delivered
    assert [it["state"] for it in report["ranks"]] == ["failed", "killed", "failed", "failed"]
    assert rows("select rank, count(*) from steps group by 1 order by 1", "train", job=1) == [
        (rank, 5) for rank in range(4)
    ]
    assert value("select count(distinct rank) from steps", "train", job=2) == 4
    wait_until(lambda: len(cluster.api.pods(namespace)) == 4)  # the volume's reader has gone


def tfjob(cluster, namespace, *command, flags):
    """examples/kubernetes/tfjob.yaml, with the services and TF_CONFIG that its operator adds."""
    pods = list(kubeflow_pods(*example("tfjob")))
    tasks, addresses, services = [], {}, []
    for made in pods:
        name, labels = made["metadata"]["name"], made["metadata"]["labels"]
        role, index = (labels[f"training.kubeflow.org/replica-{it}"] for it in ("type", "index"))
        tasks.append({"type": role, "index": int(index)})
        addresses.setdefault(role, []).append(f"{name}.{namespace}.svc:2222")
        spec = {"clusterIP": "None", "selector": labels, "ports": [{"port": 2222}]}
        services.append(
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
        )
    for made, task in zip(pods, tasks, strict=True):
        config = {"cluster": addresses, "task": task, "environment": "cloud"}
        made["metadata"]["annotations"]["ranktape/flags"] = flags
        made["spec"]["containers"][0] |= {
            "command": command,
            "env": [{"name": "TF_CONFIG", "value": json.dumps(config)}],
            "imagePullPolicy": "Never",
        }
    cluster.mount_packages(namespace, pods, tensorflow_packages())
    return [*services, *pods]


@pytest.mark.slow
def test_a_tfjob_records_a_window_trains_on_and_names_its_slow_worker(cluster, namespace, names):
    cluster.claim(namespace, "traces", mode=0o755)
    objects = tfjob(
        cluster, namespace, "python", "/app/tensorflow_replicas.py", flags="--steps 10:50"
    )
    chief, _, *workers = pods = cluster.start(namespace, *objects, count=4)

    def have_finished(step):
        return all(str(step) in it.log("tensorflow").splitlines() for it in (chief, *workers))

    wait_until(lambda: have_finished(70), 200, 0.2)
    said = kube(namespace, "collect", "wide-deep").stdout
    reached = int(chief.log("tensorflow").split()[-1])
    wait_until(lambda: have_finished(reached + 10), pause_s=0.2)

    assert [(it.phase, it.container("tensorflow")["restartCount"]) for it in pods] == [
        ("Running", 0)
    ] * 4
    assert rows(
        "select task, min(step), max(step), count(step) from ranks left join steps using (rank) "
        "group by rank, task order by rank",
        "wide-deep",
    ) == [
        *((task, 10, 49, 40) for task in ("chief 0", "worker 0", "worker 1")),
        ("ps 0", None, None, 0),
    ]
    assert blamed(report_on("wide-deep")) == [("straggler", [2], "data")], said
    named = r"Rank 2 \(pod wide-deep-worker-1 on node-1\) delays every step by (\d+) ms"
    assert 150 < int(re.match(named, said)[1]) < 250, said


def counted_job(cluster, namespace, *arguments, **annotations):
    """A TensorFlow pod, and the folder in which it counts its finished steps."""
    job = pod(
        "counted", "python", "/app/tensorflow_counted.py", "/counts", *arguments, **annotations
    )
    cluster.mount_packages(namespace, [job], tensorflow_packages())
    mounting(job, "/counts", {"persistentVolumeClaim": {"claimName": "counts"}})
    return job, cluster.claim(namespace, "counts")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["volume", "followed", "followed volume"])
def test_a_deleted_pod_loses_no_finished_step(cluster, namespace, way):
    """Python as the first process ignores SIGTERM, so the sidecar gets only the last 2 s."""
    volume = cluster.claim(namespace, "traces", mode=0o755)
    job, counts = counted_job(cluster, namespace, volume="traces" if "volume" in way else "")
    job["spec"]["terminationGracePeriodSeconds"] = 4
    cluster.start(namespace, job)

    def finished():
        return sum(int(it.read_text() or 0) for it in counts.iterdir())

    with following(namespace) if "followed" in way else contextlib.nullcontext() as collect:
        wait_until(lambda: finished() > 50)
        run("kubectl", "delete", "pod", "counted", "--namespace", namespace)
        if collect:
            outcome(collect)

    for found in ["counted"] * bool(collect) + [volume / "counted"] * ("volume" in way):
        [rank] = report_on(found)["ranks"]
        assert finished() <= rank["steps"] <= finished() + 1
        assert rank["state"] == "killed"
        assert not codes(found) & {"copy_incomplete", "still_running"}


@pytest.mark.slow
@pytest.mark.parametrize("may_read_jobs", [True, False])
def test_a_pod_that_fails_and_is_retried_loses_no_finished_step(cluster, namespace, may_read_jobs):
    template, _ = counted_job(cluster, namespace, 150)
    arguments = []
    if not may_read_jobs:
        rights = ("--verb=get,list,create", "--resource=pods,pods/exec")
        for words in (
            ("role", "collect", *rights),
            ("rolebinding", "collect", "--role=collect", f"--serviceaccount={namespace}:default"),
            ("token", "default"),
        ):
            token = run("kubectl", "create", *words, "--namespace", namespace).stdout.strip()
        config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        config["users"][0]["user"]["token"] = token
        Path("limited").write_text(json.dumps(config))
        arguments = ["--kubeconfig=limited"]

    with following(namespace, *arguments) as collect:
        apply(namespace, indexed_job(template, 1, backoffLimit=1))
        said = outcome(collect)

    assert ("waiting 20 s for new pods, since it is unknown" in said) != may_read_jobs
    for attempt, state in enumerate(["failed", "finished"]):
        ranks = json.loads(
            ranktape("report", "counted", f"--attempt={attempt}", "--format=json").stdout
        )["ranks"]
        assert [(it["state"], it["steps"]) for it in ranks] == [(state, 150)]


@pytest.mark.slow
def test_follow_outlasts_a_suspension_and_ends_with_the_jobs_deletion(cluster, namespace):
    template = pod("held", *STEPPER, "100000x20")
    template["spec"]["terminationGracePeriodSeconds"] = 2
    path = f"/apis/batch/v1/namespaces/{namespace}/jobs/held"

    def collected(count):
        return wait_until(
            lambda: (
                len(list(Path().glob("held.*/parts/*/tapes/*"))) >= count
                and len(list(Path().glob("held.*/parts/*/tapes"))) == count
            )
        )

    with following(namespace) as collect:
        apply(namespace, indexed_job(template, 1))
        collected(1)
        cluster.api.call("PATCH", path, {"spec": {"suspend": True}})
        assert any("the Job held has not finished" in line for line in collect.stderr)
        cluster.api.call("PATCH", path, {"spec": {"suspend": False}})
        collected(2)
        run("kubectl", "delete", "job", "held", "--namespace", namespace)
        outcome(collect)

    assert len(list(Path("held.ranktape").glob("parts/*/end.json"))) == 2


@pytest.mark.slow
def test_each_pods_own_volume_is_read_and_one_that_could_not_be_written_is_told(cluster, namespace):
    for name, mode in zip("abc", (0o777, 0o777, 0o755), strict=True):
        cluster.claim(namespace, name, mode)
    labels = {"ranktape": "enabled", "app": "own"}
    pods = [pod(it, "emit", "mark", it, labels=labels, volume=it, user="1000") for it in "abc"]
    apply(namespace, *pods)
    *_, refused = cluster.ended(namespace, 3)

    said = kube(namespace, "collect", status=1).stderr
    status = json.loads(kube(namespace, "status", "--format=json").stdout)

    assert len(list(Path("own.ranktape/parts").iterdir())) == 2
    assert re.search(r"c: cannot write the volume's own.ranktape.* user 1000.*ranktape/user", said)
    assert [it["kept"] for it in status] == ["on a volume"] * 2 + ["not all on a volume"]
    assert refused.exit_code("ranktape") == 0  # it did not hold the pod until it was killed


@pytest.mark.slow
def test_a_reader_that_cannot_mount_says_why(cluster, namespace, monkeypatch):
    given = mounting(
        pod("a", volume="gone"), "/gone", {"hostPath": {"path": "/gone", "type": "Directory"}}
    )
    given["metadata"]["annotations"]["gke-gcsfuse/volumes"] = "true"
    given["spec"]["nodeName"] = "node-1"
    like = Pod(cluster.admitted(given, namespace))
    monkeypatch.setattr(reader, "_START_S", 4)

    with (
        pytest.raises(RanktapeError, match=r"MountVolume.SetUp failed .* is not a directory"),
        reader.reader_like(Kubectl({"namespace": namespace}), like),
    ):
        pass

    assert reader._manifest(like)["metadata"]["annotations"] == {"gke-gcsfuse/volumes": "true"}


@pytest.mark.slow
def test_an_interrupted_collect_resumes(cluster, namespace, tmp_path):
    [big] = cluster.start(namespace, pod("big", "emit", "ranges", 600_000, "pid", "pause"))
    wait_until(lambda: big.log("main"), pause_s=0.2)

    def through(name, pipe):
        """Variables under which all that `kubectl exec` prints goes through that."""
        (tmp_path / name).mkdir()
        real = f'{shutil.which("kubectl")} "$@"'
        script = f'#!/bin/sh\ncase "$*" in *exec*) {real} | {pipe} ;; *) {real} ;; esac\n'
        (tmp_path / name / "kubectl").write_text(script)
        (tmp_path / name / "kubectl").chmod(0o755)
        return {"PATH": f"{tmp_path / name}:{os.environ['PATH']}"}

    stalling = through("a", "{ stdbuf -o0 head -c 800000; touch stalled; sleep 100; }")
    with started(*RANKTAPE, "kube", "collect", "-n", namespace, env=stalling):
        wait_until(Path("stalled").exists)

    kube(namespace, "collect", env=through("b", "tee -a resumed"))
    kube(namespace, "collect", "-o", "afresh", env=through("c", "tee -a whole"))

    assert Path("resumed").stat().st_size < Path("whole").stat().st_size - 200_000
    assert value("select count(*) from ranges", "big") == 600_000
    assert column("select state from ranks", "big") == ["running"]
    assert codes("big") == {"still_running"}


@pytest.mark.slow
def test_parts_outlive_a_deleted_pod_in_storage_that_was_down(cluster, namespace, tmp_path):
    storage = ObjectServer(tmp_path, ADDRESS)
    counts = cluster.claim(namespace, "counts")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}}
    job = pod("counted", "counter", "/counts/count", secret="s3", flags=f"-o s3://{BUCKET}")
    mounting(job, "/counts", {"persistentVolumeClaim": {"claimName": "counts"}})
    job["spec"]["terminationGracePeriodSeconds"] = 100
    [counted] = cluster.start(namespace, secret | {"stringData": storage.variables}, job)
    wait_until(lambda: "Trying again" in counted.log("ranktape"), pause_s=0.2)
    assert "cannot list s3://traces/counted" in kube(namespace, "status").stderr

    storage.start()
    try:
        counted.kill("main")
        run("kubectl", "delete", "pod", "counted", "--namespace", namespace)
        query = "select count(end_ns) as n from ranges where name in ('pushpop', 'startend')"
        answer = ranktape(
            "sql", query, f"s3://{BUCKET}/counted", "-f", "json", env=storage.variables
        )
    finally:
        storage.stop()

    finished = struct.unpack("2q", (counts / "count").read_bytes())
    assert 200_000 < sum(finished) <= json.loads(answer.stdout)[0]["n"] <= sum(finished) + 2


@pytest.mark.slow
def test_the_images_own_variables_and_preloads_are_kept(cluster, namespace):
    variables = ["PYTHONPATH=/opt/own:/packages", "LD_PRELOAD=libBrokenLocale.so.1"]
    files = {"opt/own/of_the_image.py": "", "etc/ld.so.preload": "libanl.so.1"}
    files |= {"image_values.py": PROGRAMS / "image_values.py", "emit": program("emit")}
    cluster.add_image("example.com/own:1", files, variables, user="4321")
    volume = cluster.claim(namespace, "traces")
    script = "umask 077; python /image_values.py; /emit mark no"
    job = pod(
        "own",
        "bash",
        "-c",
        script,
        image="example.com/own:1",
        volume="traces",
        flags="-t nvtx,osrt",
    )
    job["metadata"]["annotations"]["ranktape/processes"] = r"^(?!bash)(?!.*emit).*\bimage_\w+?\.py$"
    cluster.mount_packages(namespace, [job])
    apply(namespace, job)
    [own] = cluster.ended(namespace)

    seen = json.loads(own.log("main"))
    assert seen["variables"]["PYTHONPATH"] == "/ranktape/tools/agent/boot:/opt/own:/packages"
    assert seen["variables"]["LD_PRELOAD"] == "libBrokenLocale.so.1"
    assert {"libBrokenLocale.so.1", "libanl.so.1"} <= set(seen["mapped"])
    assert "failed" not in own.log("ranktape")
    assert column("select name from ranges where kind = 'nvtx'", volume / "own") == ["in the image"]
    assert value("select count(*) from ranges where kind = 'osrt'", volume / "own") > 0


@pytest.mark.slow
def test_an_image_with_no_glibc_runs_as_ever_and_the_run_says_why_it_is_empty(cluster, namespace):
    volume = cluster.claim(namespace, "traces")
    apply(namespace, pod("bare", "/pause", 7, image=PAUSE_IMAGE, volume="traces"))
    [bare] = cluster.ended(namespace)

    assert (bare.exit_code("main"), bare.log("main")) == (7, "")
    [message] = column("select message from diagnostics", volume / "bare")
    assert "the image has no glibc" in message


@pytest.mark.slow
def test_the_volume_stays_under_its_limit(cluster, namespace):
    volume = cluster.claim(namespace, "traces")
    script = "for i in 1 2 3; do emit ranges 1000000; sleep 3; done; emit ranges 3000000 mark last"
    [small] = cluster.start(
        namespace, pod("small", "sh", "-c", script, size="32Mi", volume="traces")
    )
    sizes = []
    wait_until(lambda: sizes.append(size_of(small.data)) or small.phase != "Running", pause_s=0.05)

    assert small.phase == "Succeeded"  # and not evicted
    assert 12 << 20 < max(sizes) < 32 << 20
    assert value("select count(*) from ranges where name = 'last'", volume / "small") == 1


def gpu_pod(name, script, given, count):
    """As NVIDIA's runtime would give it both of the double's GPUs, and the driver's library."""
    job = pod(
        name, "bash", "-c", script, volume="traces", flags="--gpu-metrics-devices=all -t nvtx,osrt"
    )
    variables = {"NVIDIA_VISIBLE_DEVICES": given, "LD_LIBRARY_PATH": "/driver"}
    job["spec"]["containers"][0] |= {
        "env": [{"name": key, "value": it} for key, it in variables.items()],
        "resources": {"limits": {"nvidia.com/gpu": count}},
    }
    if count:
        mounting(job, "/dev/nvidiactl", {"hostPath": {"path": "/dev/null"}})
        mounting(job, "/driver", {"hostPath": {"path": machine().env["LD_LIBRARY_PATH"]}})
    return job


@pytest.mark.slow
def test_only_the_jobs_gpus_are_sampled_and_no_added_container_asks_for_any(cluster, namespace):
    volume = cluster.claim(namespace, "traces")
    capacity = {"status": {"capacity": {"nvidia.com/gpu": "16"}}}
    cluster.api.call("PATCH", "/api/v1/nodes/node-1/status", capacity)
    script = "emit mark m; sleep 5"
    # It waits for every child that it has, and reads a pipe to its end.
    code = f'import os, subprocess; subprocess.getoutput("{script}"); os.wait()'
    reaper = f"exec python -c '{code}'"
    fails_once = "sleep 4; mkdir /ranktape/data/failed || exit 0; exit 1"
    pods = {
        "cdi": gpu_pod("cdi", reaper, "void", 2),
        "named": gpu_pod("named", script, f"GPU-{UUIDS[1]}", 1),
        "none": gpu_pod("none", script, "void", 0),
        "privileged": gpu_pod("privileged", script, "void", 1),
        "restarted": gpu_pod("restarted", fails_once, "void", 2),
    }
    pods["restarted"]["spec"]["restartPolicy"] = "OnFailure"
    apply(namespace, *pods.values())
    cdi, *_, restarted = cluster.ended(namespace, 5)

    def sampled(name, where="true"):
        query = "select distinct uuid from metrics join devices using (process_id, device)"
        return column(f"{query} where {where} order by 1", volume / name)

    added_ones = [it["spec"]["initContainers"] for it in cluster.api.pods(namespace)]
    assert set(re.findall(r'NVIDIA_\w+", "value": "(\w+)', json.dumps(added_ones))) == {"void"}
    assert "ChildProcessError" in cdi.log("main")
    assert sampled("cdi", "metrics.name = 'Power' and value = 350.5") == UUIDS
    assert sampled("cdi", "metrics.name = 'SMs Active' and value = 55") == UUIDS
    assert not any(
        "nvml" in (it or "") for it in column("select command from processes", volume / "cdi")
    )
    assert sampled("named") == UUIDS[1:]
    assert (sampled("none"), sampled("privileged")) == ([], [])
    assert "pod_gpus_unreachable" in codes(volume / "none")
    assert "pod_gpus_unknown" in codes(volume / "privileged")
    assert restarted.container("main")["restartCount"] == 1
    span = "select max(start_ns) - min(start_ns) from metrics where name = 'Power'"
    assert value(span, volume / "restarted") > 6e9


def findings_in(running_pod):
    """As the command `cat` passes them to the sidecar's log."""
    lines = running_pod.log("ranktape").splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n")]


@pytest.mark.slow
def test_monitored_pods_on_a_volume_name_their_straggler_once(cluster, namespace, names):
    stored = cluster.claim(namespace, "traces") / "train.ranktape"
    objects = training_job(cluster, namespace, "", 100_000, monitor="true", **{"on-finding": "cat"})
    pods = cluster.start(namespace, *objects, count=4)

    wait_for_steps(pods, 1)
    [finding] = wait_until(
        lambda: [line for own in pods for line in findings_in(own) if line["kind"] == "straggler"],
        pause_s=0.2,
    )
    wait_until(lambda: len(list(stored.glob(f"{finding['kept']}/parts/*/end.json"))) == 4)
    kube(namespace, "collect")

    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("straggler", [2], "data")
    assert finding["run"] == "train.ranktape"
    assert json.dumps(finding) in (stored / "findings.jsonl").read_text()
    assert [2] in [episode["ranks"] for episode in report_on("train")["history"]["episodes"]]
    assert blamed(report_on(f"train.ranktape/{finding['kept']}")) == [("straggler", [2], "data")]


@pytest.mark.slow
def test_a_monitored_pod_with_no_volume_says_its_own_death(cluster, namespace):
    settings = {"monitor": "true", "on-finding": "cat"}
    apply(
        namespace,
        pod("dies", "sh", "-c", f"{' '.join(STEPPER)} 30x20 'kill -9 $PPID'; exit 1", **settings),
        pod("ends", *STEPPER, "30x20", **settings),
    )
    dies, ends = cluster.ended(namespace, 2)

    assert [line["since_step"] for line in findings_in(dies)] == [30]
    assert (ends.exit_code("main"), findings_in(ends)) == (0, [])


@pytest.mark.slow
def test_an_upgrade_keeps_the_certificate_and_takes_nvidias_values(cluster):
    def certificate():
        return cluster.api.get("/api/v1/namespaces/ranktape/secrets/ranktape")["data"]

    before = certificate()
    cluster.helm("--values", EXAMPLES / "nvidia-values.yaml")
    wait_until(lambda: "nsys-output" in json.dumps(cluster.admitted(pod("a"))), pause_s=0.2)

    assert certificate() == before
    assert not cluster.api.get("/apis/rbac.authorization.k8s.io/v1/namespaces/ranktape/roles")[
        "items"
    ]


def test_with_the_webhook_down_pods_are_still_made_and_can_be_injected_offline(cluster):
    run("kubectl", "scale", "deployment", "ranktape", "--replicas=0", "--namespace=ranktape")
    wait_until(lambda: not cluster.api.pods("ranktape"), pause_s=0.2)
    namespace = f"{UNSCHEDULED}-offline"
    cluster.api.make_namespace(namespace, **RESTRICTED)

    assert added(cluster.admitted(pod("a"))) == []
    manifest = ranktape("kube", "inject", "--image=example.com/r:1", EXAMPLES / "job.yaml").stdout
    run("kubectl", "create", "--namespace", namespace, "--filename=-", input=manifest)
    wait_until(lambda: len(cluster.api.pods(namespace)) == 4)
    assert [added(it) for it in cluster.api.pods(namespace)] == [INJECTED] * 4
