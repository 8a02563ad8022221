import base64
import json
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.commands import ROOT, ranktape
from support.workloads import EXAMPLES, added, pod

from ranktape import RanktapeError
from ranktape.cli.kube_flags import read_flags
from ranktape.kube.destination import expanded, search_for
from ranktape.kube.injection import inject
from ranktape.kube.objects import MALFORMED
from ranktape.kube.patterns import directives_for
from ranktape.kube.pods import Pod
from ranktape.kube.quantities import amount
from ranktape.kube.settings import from_values
from ranktape.kube.sidecar_config import SidecarConfig
from ranktape.kube.webhook import review

VALUES = {"image": {"repository": "example.com/ranktape", "tag": "1"}}
LOADER = "/ranktape/tools/lib/libranktape-loader.so"


def injected(given_pod, **values):
    return inject(given_pod, from_values(VALUES | values), read_flags).pod


def with_container(given_pod, **fields):
    given_pod["spec"]["containers"][0] |= fields
    return given_pod


def offline(*paths, **options):
    return ranktape("kube", "inject", "--image=example.com/r:1", *paths, **options)


@pytest.mark.parametrize("name", ["job", "statefulset", "pytorchjob", "tfjob"])
def test_injecting_twice_changes_nothing(name):
    once = offline(EXAMPLES / f"{name}.yaml").stdout

    assert once.count("name: ranktape-setup") == {"pytorchjob": 2, "tfjob": 3}.get(name, 1)
    assert offline("-", input=once).stdout == once


def test_values_that_yaml_readers_take_differently_come_out_as_they_went_in():
    words = "[2024-01-01, 1:30, '1e3', 'y', '0o7', 'on', '007', =]"
    Path("a.yaml").write_text(f"spec: {{containers: [{{name: a, image: b, args: {words}}}]}}")

    output = offline("a.yaml").stdout

    for word in ("2024-01-01", "1:30", "1e3", "y", "0o7", "on", "007", "="):
        assert f"- '{word}'\n" in output


@pytest.mark.parametrize(
    ("written", "encoding"),
    [
        (partial(yaml.safe_dump, allow_unicode=True), "utf-8-sig"),
        (partial(yaml.safe_dump, allow_unicode=True), "utf-16"),
        (partial(json.dumps, indent="\t"), "utf-8"),
    ],
)
def test_text_comes_out_as_it_went_in(written, encoding):
    words = ["a\xa0b", "\xa0", "a\tb", "\U0001f600"]
    given_pod = {"spec": {"containers": [{"name": "a", "image": "b", "args": words}]}}
    Path("a").write_text(written(given_pod), encoding)

    assert yaml.safe_load(offline("a").stdout)["spec"]["containers"][0]["args"] == words


def test_quantities():
    billion = ["1E9", "1e+9", "+1G", "1000M", ".001T", "1.e9", "1000000000000m", 10**9, 1e9]

    assert set(map(amount, billion)) == {10**9}
    assert [amount(it) for it in ("1E", "1Ei", "1.5Ki")] == [10**18, 2**60, 1536]
    assert amount("5e-1") == amount("500m") == amount("500000u") == amount("500000000n") == 0.5
    assert amount("1GB") == amount("") == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: [", "line 1"),
        ("a:\n\tb: 1", "line 2: YAML is indented with spaces"),
        ("kind: Service", "no pod's template"),
        ("- 1", "something other than objects"),
        ("spec: {containers: [7]}", "is not valid"),
        ("[" * 600, "nested too deeply"),
        ("a: &a [*a]", "over 1,000,000 values"),
        ("spec:\n\xa0\xa0containers: []", "Line 2 has a no-break space"),
    ],
    ids=range(8),
)
def test_a_bad_manifest_is_refused_by_name(content, cause):
    Path("bad.yaml").write_text(content)

    done = offline("bad.yaml", status=1)

    assert "bad.yaml" in done.stderr and cause in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"flag": "-d 5"}, "Did you mean ranktape/flags"),
        ({"flags": "--command-file /etc/ranktape/tls/tls.key"}, "--command-file has no place"),
        ({"flags": "--help"}, "--help has no place"),
        ({"flags": "profile python train.py"}, "python has no place"),
        ({"flags": "-o 'a"}, "is never closed"),
        ({"flags": "-o s3:/bucket/run"}, "Write s3://BUCKET/NAME"),
        ({"size": "1Mi"}, "32Mi or more"),
        ({"containers": "trainer"}, "Choose from main"),
        ({"processes": "a(?=b)"}, "not supported"),
        ({"processes": "("}, "cannot use the pattern"),
    ],
)
def test_a_bad_annotation_says_what_to_do(annotations, cause):
    with pytest.raises(RanktapeError, match=cause):
        injected(pod("a", **annotations))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"profile": {"flag": "-d 5"}}, "Did you mean profile.flags"),
        ({"Profile": {}}, "Did you mean profile"),
        ({"flags": "-d 5"}, "belongs under `profile`"),
        ({"apiVersion": "v1"}, "it is a manifest"),
        ({"image": {"repository": "REGISTRY/ranktape"}}, "is no image's name"),
    ],
)
def test_a_slip_in_the_values_is_not_passed_over(values, cause):
    with pytest.raises(RanktapeError, match=cause):
        from_values(values)


def test_the_charts_own_values_give_the_image_that_the_chart_runs():
    chart, values = (
        yaml.safe_load((ROOT / "deploy" / "chart" / it).read_text())
        for it in ("Chart.yaml", "values.yaml")
    )
    values["image"]["repository"] = "example.com:5000/ranktape"

    assert from_values(values).image == f"example.com:5000/ranktape:{chart['appVersion']}"


def test_offline_it_warns_of_what_would_go_unnoticed():
    job = {"metadata": {"annotations": {"ranktape/flags": "-d 5"}}, "spec": {"template": pod("a")}}
    Path("job.json").write_text(json.dumps(job))
    Path("values.yaml").write_text("image: {pullSecrets: [own]}")

    done = offline("job.json", "--values=values.yaml")

    assert "ranktape/flags does nothing there" in done.stderr
    assert "service account's pull secrets" in done.stderr
    assert "imagePullSecrets:\n      - name: own" in done.stdout


@pytest.mark.parametrize(
    "security",
    [
        {},
        {"runAsUser": 0},
        {
            "runAsUser": 1000660000,
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    ],
)
def test_added_containers_name_no_user_or_profile_that_the_job_does_not(security):
    result = injected(with_container(pod("a"), securityContext=security))

    for container in result["spec"]["initContainers"]:
        given = container["securityContext"]
        assert {it: given[it] for it in given if it.startswith(("runAs", "seccomp"))} == security


@pytest.mark.parametrize(
    ("security", "user", "expected"),
    [
        ({}, "", (0, ["DAC_OVERRIDE"])),
        ({"runAsUser": 0}, "", (0, ["DAC_OVERRIDE"])),
        ({"capabilities": {"drop": ["ALL"]}}, "", (0, None)),
        ({"runAsNonRoot": True}, "", (None, None)),
        ({"runAsUser": 1000}, "", (1000, None)),
        ({}, "7", (7, None)),
        ({}, "none", (None, None)),
    ],
)
def test_the_sidecar_is_root_for_a_volume_only_if_the_job_may_be(security, user, expected):
    job = with_container(pod("a", volume="traces", user=user), securityContext=security)

    setup, probe, sidecar = (
        it["securityContext"] for it in injected(job)["spec"]["initContainers"]
    )

    assert (sidecar.get("runAsUser"), sidecar["capabilities"].get("add")) == expected
    assert setup.get("runAsUser") == sidecar.get("runAsUser")
    assert probe.get("runAsUser") == (7 if user == "7" else security.get("runAsUser"))


def test_a_train_job_is_sent_to_its_runtime_which_is_injected_with_a_warning():
    runtime = {"kind": "TrainingRuntime", "spec": {"template": pod("a", volume="traces")}}

    refused = offline("-", input="{kind: TrainJob, spec: {trainer: {image: a}}}", status=1)

    assert "A TrainJob's is in its runtime" in refused.stderr
    assert "trainer.image may replace" in offline("-", input=json.dumps(runtime)).stderr


def test_in_a_guaranteed_pod_they_take_no_whole_core():
    alike = {"requests": {"cpu": "8000m", "memory": 1 << 30}, "limits": {"cpu": 8, "memory": "1Gi"}}
    wanted = {"cpu": "999m", "memory": "1Gi"}

    for container in injected(with_container(pod("a"), resources=alike))["spec"]["initContainers"]:
        assert container["resources"] == {"requests": wanted, "limits": wanted}


def test_a_service_meshs_proxy_is_not_taken_for_the_job():
    meshed = pod("a")
    meshed["spec"]["containers"].insert(0, {"name": "linkerd-proxy", "image": "b"})

    assert Pod(injected(meshed)).config.containers == ["main"]


def test_the_containers_with_gpus_are_recorded_unless_others_are_named():
    def recorded(**annotations):
        both = pod("a", **annotations)
        gpu = {"name": "gpu", "image": "b", "resources": {"limits": {"nvidia.com/gpu": 1}}}
        both["spec"]["containers"].append(gpu)
        return [it["name"] for it in injected(both)["spec"]["containers"] if "volumeMounts" in it]

    assert recorded() == ["gpu"]
    assert recorded(containers="main") == ["main"]
    assert recorded(containers="*") == ["main", "gpu"]


def test_ld_preload_is_set_only_where_its_value_is_known():
    taken = {"volumeMounts": [{"name": "v", "mountPath": "/etc/ld.so.preload"}]}

    def preload(given_pod):
        result = injected(given_pod)
        assert "ranktape-probe-0" not in added(result)
        return result["spec"]["containers"][0]["env"]

    own = [{"name": "LD_PRELOAD", "value": "a.so"}]
    expected = [{"name": "LD_PRELOAD", "value": f"a.so:{LOADER}"}]
    assert preload(with_container(pod("a"), env=own, **taken)) == expected
    assert preload(pod("a", preload="a.so")) == expected
    assert preload(pod("a", preload=""))[0]["value"] == LOADER
    with pytest.raises(RanktapeError, match="ranktape/preload"):
        injected(with_container(pod("a"), **taken))


def test_a_limit_on_ephemeral_storage_is_raised_by_the_volume_and_never_begun():
    def limit(given_pod):
        return Pod(injected(given_pod)).sidecar["resources"]["limits"].get("ephemeral-storage")

    assert limit(pod("a")) is None
    limited = with_container(
        pod("a", size="1Gi"), resources={"limits": {"ephemeral-storage": "1G"}}
    )
    assert int(limit(limited)) > 1 << 30
    limited["spec"]["resources"] = {"limits": {"cpu": 8}}
    assert int(limit(limited)) > 1 << 30


@pytest.mark.parametrize(
    ("annotations", "output", "volume"),
    [
        ({}, "", None),
        ({"flags": "-o /nowhere/run"}, "", None),
        ({"flags": "-o /data/x/run"}, "/ranktape/output/x/run", "own"),
        ({"flags": "-o /data/"}, "/ranktape/output/{JOB}", "own"),
        ({"flags": "-o /tmp/run"}, "", None),
        ({"flags": "-o /state/run"}, "/ranktape/output/run", "from-template"),
        ({"volume": "from-template"}, "/ranktape/output/{JOB}", "from-template"),
        ({"volume": "own"}, "/ranktape/output/{JOB}", "own"),
        ({"volume": "claimed", "flags": "-o ../../r"}, "/ranktape/output/r", "own"),
        ({"volume": "other", "flags": "-o r"}, "/ranktape/output/r", "ranktape-output"),
        ({"flags": "-o s3://bucket"}, "s3://bucket/{JOB}", None),
    ],
)
def test_the_output_decides_which_volume_the_sidecar_gets(annotations, output, volume):
    paths = {"own": "/data", "scratch": "/tmp", "from-template": "/state"}
    mounted = with_container(
        pod("a", **annotations),
        volumeMounts=[{"name": name, "mountPath": path} for name, path in paths.items()],
    )
    mounted["spec"]["volumes"] = [
        {"name": "own", "persistentVolumeClaim": {"claimName": "claimed"}},
        {"name": "scratch", "emptyDir": {}},
    ]

    result = Pod(injected(mounted))

    mounts = {it["mountPath"]: it["name"] for it in result.sidecar["volumeMounts"]}
    assert (result.config.output, mounts.get("/ranktape/output")) == (output, volume)
    volumes = {it["name"] for it in result.raw["spec"]["volumes"]}
    assert set(mounts.values()) - {"from-template"} <= volumes
    assert "from-template" not in volumes


@pytest.mark.parametrize(("output", "is_shared"), [("s3://bucket", True), ("run", False)])
def test_a_sidecar_that_uploads_to_s3_gets_the_jobs_aws_role(output, is_shared):
    role = {"AWS_ROLE_ARN": "arn:aws:iam::1:role/a", "AWS_WEB_IDENTITY_TOKEN_FILE": "/eks/token"}
    given = with_container(
        pod("a", flags=f"-o {output}"),
        env=[{"name": name, "value": it} for name, it in (role | {"HF_TOKEN": "x"}).items()],
        volumeMounts=[{"name": it, "mountPath": f"/{it}"} for it in ("eks", "data")],
    )

    sidecar = Pod(injected(given)).sidecar

    variables = {it["name"]: it.get("value") for it in sidecar["env"]}
    mounts = {it["name"] for it in sidecar["volumeMounts"]}
    assert (role.items() <= variables.items(), "eks" in mounts) == (is_shared, is_shared)
    assert "HF_TOKEN" not in variables
    assert "data" not in mounts


def test_nvidias_values_and_name_patterns():
    values = yaml.safe_load((EXAMPLES / "nvidia-values.yaml").read_text())
    config = Pod(injected(pod("a"), **values)).config
    known = {
        "PROCESS_NAME": "p",
        "POD_FULLNAME": "n_a",
        "CONTAINER_NAME": "c",
        "TIMESTAMP": "1",
        "UID": "f",
    }

    assert config.processes == [values["profile"]["injectionMatch"]]
    assert expanded(config.output, known) == "/ranktape/output/auto_p_n_a_c_1_f.ranktape"
    assert search_for(config.output, "j", "n") == ("/ranktape/output", "auto_*_*_*_*_*.ranktape")
    newer = {"nsightToolConfig": {"nsightToolArgs": "-d 5"}, "injectionIncludePatterns": ["a", "b"]}
    config = Pod(injected(pod("a"), **newer)).config
    assert (config.flags, config.processes) == ("-d 5", ["a", "b"])


LINES = ["python3 train.py --n 12", "/bin/sh -c x", "nsys", "torchrun a-b.py", "cat x]", "a<b"]


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!/bin/)(?!.*nsys( |$))(?!.*cat( |$)).*$",
        r"\bpython\d?\s.*?--n \d{1,2}$",
        r"(?:torchrun|nsys)( [\w\-]+\.py)?$",
        r"^[^\s/]+$",
        r"x\]|\<",
    ],
)
def test_a_pattern_means_to_posix_what_it_means_to_python(pattern):
    def matched(expression):
        found = subprocess.run(
            ["grep", "-E", "-e", expression], input="\n".join(LINES), capture_output=True, text=True
        )
        return set(found.stdout.splitlines())

    *left_out, wanted = (matched(it[1:]) for it in directives_for(pattern))

    assert wanted.difference(*left_out) == {it for it in LINES if re.search(pattern, it)} != set()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "a"]), inner)
    ),
    max_leaves=4,
)


def places_in(value):
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places_in(value[key])


@given(st.data())
def test_no_request_is_refused_or_crashes_the_webhook(data):
    full = with_container(
        pod("a", flags="-o /d/r", size="1Gi"),
        volumeMounts=[{"name": "v", "mountPath": "/d"}],
        env=[{"name": "A"}],
        resources={"limits": {"cpu": 1}},
    )
    full["spec"] |= {"volumes": [{"name": "v"}], "securityContext": {"runAsUser": 1}}
    request = {
        "request": {"uid": "u", "operation": "CREATE", "kind": {"kind": "Pod"}, "object": full}
    }
    parent, key = data.draw(st.sampled_from(list(places_in(request))))
    parent[key] = data.draw(JSON)

    try:
        response = review(json.dumps(request).encode(), from_values(VALUES), read_flags)["response"]
    except MALFORMED:
        assert parent is request or parent is request["request"]  # answered with 400
    else:
        assert response["allowed"]
        patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
        assert not any(it["path"].endswith(("/image", "/command")) for it in patch)


def test_monitoring_is_a_value_that_an_annotation_overrules():
    values = {"profile": {"monitor": True, "on-finding": "page $(hostname)"}}

    def config(**annotations):
        return Pod(injected(pod("a", **annotations), **values)).config

    assert (config().monitors, config().on_finding) == (True, "page $(hostname)")
    assert not config(monitor="false").monitors
    assert config(**{"on-finding": "other"}).on_finding == "other"
    with pytest.raises(RanktapeError, match="`monitor` is 'yes'"):
        config(monitor="yes")


def test_a_monitored_pod_has_no_cupti_unless_asked_and_no_windows():
    plain, asked = read_flags("", True), read_flags("-t cuda --steps 20:25", True)

    assert (plain.sources.cuda, plain.collecting.keep_s) == (None, 60)
    assert plain.collecting.output == read_flags("").collecting.output
    assert asked.sources.cuda and asked.full_steps == (20, 25)
    assert not asked.collecting.has_windows
    assert not read_flags("launch", True).collecting.has_windows


def test_the_orders_of_a_pod_from_before_monitoring_are_read():
    orders = json.loads(Pod(injected(pod("a"))).config.as_variable())
    del orders["monitors"], orders["on_finding"]

    assert not SidecarConfig.parse(json.dumps(orders)).monitors
