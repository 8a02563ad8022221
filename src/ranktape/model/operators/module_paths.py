"""Finds each call's place in the model."""

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import at, distinct, key_of
from ranktape.model.operators.backward import Forwards, Numbered
from ranktape.model.operators.link_kernels import Settled
from ranktape.model.operators.names import Role
from ranktape.model.operators.nest import Nest
from ranktape.model.operators.nodes import NO_LAUNCH, UNLINKED, Nodes, Repeats, Site
from ranktape.model.operators.work import WorkNames
from ranktape.util.times import NEVER


class Placer:
    def __init__(self, nodes: Nodes, names: WorkNames) -> None:
        self._nodes, self._names = nodes, names
        self._repeats, self._forwards = Repeats(), Forwards()

    def remember(self, own: Settled) -> None:
        """Learns its forward calls, and keeps nothing else."""
        unknown = np.full(len(own.rows), -1)
        self.place(own, unknown, unknown)
        self._repeats = Repeats()

    def place(
        self, own: Settled, call_ids: IntArray, step_ends: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Each call's site, and a backward one's forward call."""
        nest, nodes, heads = own.nest, self._nodes, own.rows[: own.heads]
        scopes, paths = nest.paths(nodes)
        sites, forward_calls = np.full(len(own.rows), -1), np.full(len(own.rows), -1)
        is_backward = nest.each(lambda meaning: meaning.is_backward, bool)
        if nest.is_head.any():
            self._repeats.forget_before(nest.starts[nest.is_head].min())

        def by_path(calls: IntArray) -> None:
            rows = heads[calls]
            ends = np.minimum(at(nest.ends, scopes[rows], NEVER), step_ends[calls])
            kinds = nest.each(
                lambda meaning: hash((meaning.path, meaning.leaf, meaning.type)), np.int64
            )[rows]
            turn = key_of(nest.threads[rows], at(nest.starts, scopes[rows], 0), step_ends[calls])
            repeats = self._repeats.count(key_of(turn, paths[rows], kinds, is_backward[rows]), ends)
            repeats[nest.each(lambda meaning: bool(meaning.leaf), bool)[rows]] = 1
            firsts, groups = distinct(key_of(paths[rows], kinds, repeats))
            numbers = []
            for row, repeat in zip(rows[firsts], repeats[firsts].tolist(), strict=True):
                it = nest.meanings[nest.labels[row]]
                path = nodes.path_number(paths[row], it.path * (it.role == Role.OPERATOR))
                site = Site(nodes.paths[path], it.leaf or it.type, it.type, repeat)
                numbers.append(nodes.site_number(site))
            sites[calls] = np.array(numbers, np.int64)[groups]

        is_node = nest.each(lambda meaning: meaning.is_node, bool)
        by_path(np.flatnonzero(~is_node[heads]))
        has_number = nest.numbers("sequence_nr") >= 0
        # A number on an operator within a backward node is of another thread's count.
        forwards = np.flatnonzero(has_number & ~is_node & (at(sites, own.call_of_row, -1) >= 0))
        callers = own.call_of_row[forwards]
        self._forwards.add(_numbered(nest, forwards), sites[callers], call_ids[callers])
        numbered = own.first_row(
            has_number & nest.each(lambda meaning: meaning.is_node and meaning.has_forward, bool)
        )[: own.heads]
        backwards = np.flatnonzero(is_node[heads] & (numbered >= 0))
        found = self._forwards.find(_numbered(nest, numbered[backwards]))
        sites[backwards], forward_calls[backwards] = found
        by_path(np.flatnonzero(sites[: own.heads] < 0))

        paths, names = at(paths, own.rows[own.heads :], -1), own.names[own.first_work]
        firsts, groups = distinct(key_of(paths, names))
        unlinked = (
            Site(nodes.paths[path] if path >= 0 else NO_LAUNCH, self._names.leaf(name), UNLINKED)
            for path, name in zip(paths[firsts], names[firsts], strict=True)
        )
        sites[own.heads :] = np.array([nodes.site_number(each) for each in unlinked], np.int64)[
            groups
        ]
        return sites, forward_calls


def _numbered(nest: Nest, rows: IntArray) -> Numbered:
    # Only our own recorder names the thread of both a forward operator and its node.
    threads = nest.numbers("autograd_thread") * nest.of_worker(lambda worker: worker.is_hooked)
    return Numbered(
        key_of(nest.processes[rows], threads[rows]),
        nest.numbers("sequence_nr")[rows],
        nest.each(lambda meaning: hash(meaning.stem), np.int64)[rows],
        nest.starts[rows],
    )
