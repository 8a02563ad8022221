"""The 1F1B schedule, as Megatron runs it without batching sends and receives."""

from collections import deque
from collections.abc import Iterator

from .trainer import Trainer

_ACTIVATION_SHARE = 0.04  # of the transfers, for a step's activations across one link
_GRADIENT_SHARE = 0.5

Action = tuple[str, int]  # `forward`, `backward`, `send` or `recv`, and the other stage


def _training(stage: int, stages: int, microbatches: int) -> Iterator[Action]:
    """Both ends of a link must order its transfers alike, since they share a stream."""
    before, after = stage - 1, stage + 1
    warm_up = min(stages - after, microbatches)
    for _ in range(warm_up):
        yield from _inference(stage)
    if warm_up < microbatches:
        yield "recv", before
    for done in range(warm_up + 1, microbatches + 1):
        yield from (("forward", stage), ("send", after), ("recv", after), ("backward", stage))
        if done < microbatches:
            yield "recv", before
        yield "send", before
    for _ in range(warm_up):
        yield from (("recv", after), ("backward", stage), ("send", before))


def _inference(stage: int) -> list[Action]:
    return [("recv", stage - 1), ("forward", stage), ("send", stage + 1)]


def _play(stages: list[Trainer], programs: list[list[Action]]) -> None:
    """Advances each stage until it needs one that has not got that far."""
    left = [deque(it for it in actions if 0 <= it[1] < len(stages)) for actions in programs]
    while count := sum(map(len, left)):
        for index, (stage, actions) in enumerate(zip(stages, left, strict=True)):
            while actions:
                action, other = actions[0]
                if action == "forward":
                    stage.forward()
                elif action == "backward":
                    stage.backward()
                elif action == "send" and left[other][0] == ("recv", index):
                    left[other].popleft()
                    ns = stage.transfer_ns * _ACTIVATION_SHARE / stage.passes
                    stage.nccl.send(stages[other].nccl, stage.groups["pipeline"], ns)
                else:
                    break
                actions.popleft()
        assert sum(map(len, left)) < count, "the schedule deadlocks"


def train(stages: list[Trainer]) -> None:
    count = len(stages)
    _play(stages, [list(_training(it, count, stages[0].passes)) for it in range(count)])
    for stage in stages:
        if replicas := stage.groups.get("data"):
            stage.nccl.collective("all_reduce", replicas, stage.transfer_ns * _GRADIENT_SHARE)
            stage.cohort.wait_for(replicas.stream)


def infer(stages: list[Trainer]) -> None:
    _play(stages, [_inference(it) * stages[0].passes for it in range(len(stages))])
