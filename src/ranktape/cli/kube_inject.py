"""`kube inject` and `kube webhook`: the two ways to change pods."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

from ranktape.app.messages import say
from ranktape.cli.kube_flags import read_flags
from ranktape.kube import injection
from ranktape.kube.layout import ANNOTATION_PREFIX
from ranktape.kube.manifests import read_objects, with_pods_changed, write_objects
from ranktape.kube.objects import MALFORMED, Object, listed, mapping
from ranktape.kube.settings import Settings, from_values, tagged
from ranktape.util.errors import RanktapeError

_RUNTIMES = ("TrainingRuntime", "ClusterTrainingRuntime")
_FOR_TRAIN_JOBS = (
    "A TrainJob's is in its runtime. Give that, or label the namespace and use the webhook."
)


def _settings(path: str | None, image: str | None = None) -> Settings:
    values = {
        key: value for given in (read_objects(path) if path else []) for key, value in given.items()
    }
    try:
        settings = from_values(values)
        read_flags(settings.flags, settings.monitors)
    except RanktapeError as error:
        raise RanktapeError(f"{path}: {error}") from None
    except MALFORMED:
        raise RanktapeError(
            f"{path} is not shaped like the chart's values.yaml. Compare them."
        ) from None
    if not (image or settings.image):
        raise RanktapeError(
            "ranktape's image is not known. "
            f"Give --image, or image.repository in {path or 'a file for --values'}."
        )
    return replace(settings, image=tagged(image) if image else settings.image)


def _pitfalls(owner: Object, pod: Object, settings: Settings) -> Iterator[str]:
    """What is seen only in a manifest, and not in the pods that are made from it."""
    own = mapping(pod, "metadata", "annotations")
    for name in mapping(owner, "metadata", "annotations"):
        if name.startswith(ANNOTATION_PREFIX) and name not in own:
            yield f"its annotation {name} does nothing there. Move it to the pod's template."
    if owner.get("kind") in _RUNTIMES:
        yield (
            "the probe tries this template's image, and a TrainJob's trainer.image may replace "
            "that. If that image has musl, or glibc before 2.17, the job may fail. The webhook "
            "probes the job's own image."
        )
    if settings.pull_secrets and not listed(pod, "spec", "imagePullSecrets"):
        yield (
            "with image.pullSecrets, its pods no longer get their service account's pull secrets. "
            "If they need those, list them in imagePullSecrets."
        )


def inject(options: argparse.Namespace) -> int:
    settings = _settings(options.values, options.image)
    warnings: dict[str, None] = {}
    pods = []

    def changed(path: str, given: Object) -> Object:
        def change(pod: Object) -> Object:
            pods.append(injected := injection.inject(pod, settings, read_flags))
            said = [*_pitfalls(given, pod, settings), *injected.warnings]
            warnings.update(dict.fromkeys(f"{name}: {warning}" for warning in said))
            return injected.pod

        name = path
        try:
            name = f"{given.get('kind', 'the object')} {mapping(given, 'metadata').get('name', '')}"
            return dict(with_pods_changed(given, change))
        except RanktapeError as error:
            raise RanktapeError(f"{path}: {name.strip()}: {error}") from None
        except MALFORMED as error:
            raise RanktapeError(
                f"{path}: {name.strip()} is not valid ({error}). "
                "`kubectl apply --dry-run=server` says why."
            ) from None

    objects = [changed(path, row) for path in options.manifests for row in read_objects(path)]
    if not pods:
        is_train_job = any(it.get("kind") == "TrainJob" for it in objects)
        remedy = _FOR_TRAIN_JOBS if is_train_job else "Give the job's manifest."
        raise RanktapeError(f"{', '.join(options.manifests)} has no pod's template. {remedy}")
    write_objects(objects)
    for warning in warnings:
        say(warning)
    return 0


def webhook(options: argparse.Namespace) -> int:
    from ranktape.kube.webhook import serve

    serve(_settings(options.values), read_flags, options.address, options.port, options.tls)
    return 0
