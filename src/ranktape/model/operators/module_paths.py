"""Finds each call's place in the model."""

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import at, distinct, key_of
from ranktape.model.operators.backward import ForwardCalls, SequencedRanges
from ranktape.model.operators.link_kernels import LinkedCalls
from ranktape.model.operators.names import Role
from ranktape.model.operators.nested_ranges import NestedRanges
from ranktape.model.operators.nodes import NO_LAUNCH, UNLINKED, Nodes, Repeats, Site
from ranktape.model.operators.work import WorkNames
from ranktape.util.times import NEVER


class SiteFinder:
    def __init__(self, nodes: Nodes, names: WorkNames) -> None:
        self._nodes, self._names = nodes, names
        self._repeats, self._forwards = Repeats(), ForwardCalls()

    def remember(self, own: LinkedCalls) -> None:
        """Learns a slice's forward calls, and keeps nothing else of it."""
        unknown = np.full(len(own.rows), -1)
        self.place(own, unknown, unknown)
        self._repeats = Repeats()

    def place(
        self, own: LinkedCalls, call_ids: IntArray, step_ends: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Each call's site, and a backward call's forward call, or -1. Shapes are (calls,)."""
        nested, nodes, heads = own.nested, self._nodes, own.rows[: own.heads]
        scopes, paths = nested.paths(nodes)
        sites, forward_calls = np.full(len(own.rows), -1), np.full(len(own.rows), -1)
        is_backward = nested.by_label(lambda meaning: meaning.is_backward, bool)
        if nested.is_head.any():
            self._repeats.forget_before(nested.starts[nested.is_head].min())

        def by_path(calls: IntArray) -> None:
            rows = heads[calls]
            ends = np.minimum(at(nested.ends, scopes[rows], NEVER), step_ends[calls])
            kinds = nested.by_label(
                lambda meaning: hash((meaning.path, meaning.leaf, meaning.type)), np.int64
            )[rows]
            scope = key_of(
                nested.threads[rows], at(nested.starts, scopes[rows], 0), step_ends[calls]
            )
            repeats = self._repeats.count(
                key_of(scope, paths[rows], kinds, is_backward[rows]), ends
            )
            repeats[nested.by_label(lambda meaning: bool(meaning.leaf), bool)[rows]] = 1
            firsts, groups = distinct(key_of(paths[rows], kinds, repeats))
            numbers = []
            for row, repeat in zip(rows[firsts], repeats[firsts].tolist(), strict=True):
                meaning = nested.meanings[nested.labels[row]]
                path = nodes.path_number(
                    paths[row], meaning.path if meaning.role == Role.OPERATOR else ""
                )
                site = Site(nodes.paths[path], meaning.leaf or meaning.type, meaning.type, repeat)
                numbers.append(nodes.site_number(site))
            sites[calls] = np.array(numbers, np.int64)[groups]

        is_node = nested.by_label(lambda meaning: meaning.is_node, bool)
        by_path(np.flatnonzero(~is_node[heads]))
        has_number = nested.numbers("sequence_nr") >= 0
        # A number on an operator within a backward node is of another thread's count.
        forwards = np.flatnonzero(has_number & ~is_node & (at(sites, own.call_of_row, -1) >= 0))
        callers = own.call_of_row[forwards]
        self._forwards.add(_numbered(nested, forwards), sites[callers], call_ids[callers])
        numbered = own.first_row(
            has_number
            & nested.by_label(lambda meaning: meaning.is_node and meaning.has_forward, bool)
        )[: own.heads]
        backwards = np.flatnonzero(is_node[heads] & (numbered >= 0))
        found = self._forwards.find(_numbered(nested, numbered[backwards]))
        sites[backwards], forward_calls[backwards] = found
        by_path(np.flatnonzero(sites[: own.heads] < 0))

        paths, names = at(paths, own.rows[own.heads :], -1), own.names[own.first_work]
        firsts, groups = distinct(key_of(paths, names))
        unlinked = (
            Site(nodes.paths[path] if path >= 0 else NO_LAUNCH, self._names.leaf(name), UNLINKED)
            for path, name in zip(paths[firsts], names[firsts], strict=True)
        )
        sites[own.heads :] = np.array([nodes.site_number(site) for site in unlinked], np.int64)[
            groups
        ]
        return sites, forward_calls


def _numbered(nested: NestedRanges, rows: IntArray) -> SequencedRanges:
    # Only our own recorder names the thread of both a forward operator and its node.
    threads = np.where(
        nested.of_process(lambda process: process.is_hooked), nested.numbers("autograd_thread"), 0
    )
    return SequencedRanges(
        key_of(nested.processes[rows], threads[rows]),
        nested.numbers("sequence_nr")[rows],
        nested.by_label(lambda meaning: hash(meaning.stem), np.int64)[rows],
        nested.starts[rows],
    )
