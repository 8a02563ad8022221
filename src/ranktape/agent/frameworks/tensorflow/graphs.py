"""Tells from a TensorFlow graph, without changing it, whether running it trains or saves."""

import re
from typing import Any, FrozenSet, Iterable, Iterator, NamedTuple, Set

# Optimizers have operators of their own, but Keras 3's and those written by hand only assign.
_UPDATE = re.compile(r"(Resource)?(Sparse)?(Accumulator)?Apply[A-Z]")
_WRITE = re.compile(r"Assign|(Resource)?Scatter(Nd)?(Add|Sub|Update)")
_GRADIENT = re.compile(r"(^|/)(gradient_tape|gradients)(_\d+)?/")
_CALLER = re.compile(r"(Stateless)?(While|If|Case)$|.*PartitionedCall$")
_JOINS = re.compile(r"Collective(Reduce|Gather)|Horovod(Allreduce|Grouped)|.*AccumulatorApply")


class Purpose(NamedTuple):
    kind: str  # of its range: `step`, `checkpoint` or `call`
    is_synchronous: bool  # it waits for other workers


def purpose(graph: Any, operations: Iterable[Any]) -> Purpose:
    types: Set[str] = set()
    functions: Set[str] = set()
    has_gradients = False
    for operation in operations:
        types.add(operation.type)
        has_gradients = has_gradients or bool(_GRADIENT.search(operation.name))
        if _CALLER.match(operation.type):
            functions.update(_called_by(operation.node_def))
    for node in _nodes_of(graph, functions):
        types.add(node.op)
        has_gradients = has_gradients or bool(_GRADIENT.search(node.name))
    if any(map(_UPDATE.match, types)) or (has_gradients and any(map(_WRITE.match, types))):
        return Purpose("step", any(map(_JOINS.match, types)))
    return Purpose("checkpoint" if "SaveV2" in types else "call", False)


def updates_among(operations: Iterable[Any]) -> FrozenSet[str]:
    """What tells one training call from another, whatever summaries are fetched with it."""
    return frozenset(
        operation.name
        for operation in operations
        if _UPDATE.match(operation.type) or _GRADIENT.search(operation.name)
    )


def needed_by(operations: Iterable[Any]) -> Iterator[Any]:
    """The operations, and all that they depend on."""
    waiting = list(operations)
    seen = set(waiting)
    while waiting:
        operation = waiting.pop()
        yield operation
        found = {it.op for it in operation.inputs}.union(operation.control_inputs) - seen
        seen |= found
        waiting += found


def _called_by(node: Any) -> Iterator[str]:
    for value in node.attr.values():
        yield from (it.name for it in (value.func, *value.list.func) if it.name)


def _nodes_of(graph: Any, names: Set[str]) -> Iterator[Any]:
    """The nodes of these functions, and of the functions that they call."""
    waiting = list(names)
    while waiting:
        function = graph._get_function(waiting.pop())
        if function is None:
            continue
        definition = getattr(function, "cached_definition", None) or function.definition
        for node in definition.node_def:
            yield node
            if _CALLER.match(node.op):
                found = set(_called_by(node)) - names
                names = names | found
                waiting += found
