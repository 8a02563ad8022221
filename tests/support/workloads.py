"""Manifests for a test cluster."""

import json

import yaml

from support.commands import ROOT, ranktape, run

EXAMPLES = ROOT / "examples" / "kubernetes"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def apply(namespace, *objects):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return run("kubectl", "create", "--namespace", namespace, "--filename=-", input=listed)


def pod(name, *command, image="example.com/trainer", labels=None, **annotations):
    container = {"name": "main", "image": image, "command": list(map(str, command or ["true"]))}
    container["imagePullPolicy"] = "Never"  # there is no registry
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"ranktape": "enabled"} if labels is None else labels,
            "annotations": {f"ranktape/{key}": value for key, value in annotations.items()},
        },
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }


def indexed_job(template, count, **settings):
    spec = {"completionMode": "Indexed", "completions": count, "parallelism": count}
    name = template["metadata"].pop("name")
    spec["template"] = {it: template[it] for it in ("metadata", "spec")}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": spec | settings,
    }


def mounting(given, path, volume):
    name = path.strip("/").replace("/", "-")
    given["spec"].setdefault("volumes", []).append({"name": name, **volume})
    mounts = given["spec"]["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": name, "mountPath": path})
    return given


def kubeflow_pods(job):
    """As the training operator makes them."""
    [replicas] = job["spec"].values()
    name, kind = job["metadata"]["name"], job["kind"]
    owner = {"apiVersion": job["apiVersion"], "kind": kind, "name": name, "controller": True}
    for role, replica in replicas.items():
        for index in range(replica["replicas"]):
            made = json.loads(json.dumps(replica["template"])) | {"apiVersion": "v1", "kind": "Pod"}
            made["metadata"]["name"] = f"{name}-{role.lower()}-{index}"
            made["metadata"]["ownerReferences"] = [owner | {"uid": f"uid-of-{name}"}]
            made["metadata"]["labels"] |= {
                "training.kubeflow.org/job-name": name,
                "training.kubeflow.org/operator-name": f"{kind.lower()}-controller",
                "training.kubeflow.org/replica-type": role.lower(),
                "training.kubeflow.org/replica-index": str(index),
            }
            yield made


def added(made):
    return [it["name"] for it in made["spec"].get("initContainers", ())]


def kube(namespace, verb, *arguments, **options):
    return ranktape("kube", verb, "-n", namespace, *arguments, **options)
