"""Names the places in the model where operators are called. All ranks share them."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import at, distinct, find
from ranktape.store.schema.operators import OP_NODES

ROOT = "/"
UNLINKED = "unlinked"
NO_LAUNCH = "/(no launch)/"
_MAX_PATHS = 100_000  # after these, a new range adds nothing to the path
_MAX_REPEATS = 1000


class Site(NamedTuple):
    path: str
    leaf: str
    type: str
    repeat: int = 1


class Nodes:
    """A node is a site in one direction: twice the site's number, plus one if it is backward."""

    def __init__(self) -> None:
        self.paths = [ROOT]
        self._path_numbers = {ROOT: 0}
        self._sites: dict[Site, int] = {}
        self._used: set[int] = set()

    def path_number(self, outer: int, piece: str) -> int:
        path = (piece if piece.startswith(ROOT) else self.paths[outer] + piece).rstrip("/") + "/"
        if path not in self._path_numbers:
            if len(self.paths) >= _MAX_PATHS:
                return outer
            self._path_numbers[path] = len(self.paths)
            self.paths.append(path)
        return self._path_numbers[path]

    def site_number(self, site: Site) -> int:
        return self._sites.setdefault(site, len(self._sites))

    def node_ids(self, sites: IntArray, is_backward: np.ndarray) -> IntArray:
        ids: IntArray = 2 * sites + is_backward
        self._used.update(np.unique(ids).tolist())
        return ids

    def table(self) -> pa.Table:
        counts: Counter[str] = Counter()
        rows = []
        for site, number in self._sites.items():
            prefix = re.sub(r"\W+", "_", site.type).upper()
            counts[prefix] += 1
            more = "+" if site.repeat == _MAX_REPEATS else ""
            alike = {
                "op_id": f"{prefix}_{counts[prefix]}",
                "path": site.path,
                "name": site.path
                + site.leaf
                + (f"[{site.repeat}{more}]" if site.repeat > 1 else ""),
                "type": site.type,
            }
            directions = (None,) if site.path == NO_LAUNCH else ("forward", "backward")
            rows += [
                {"node_id": node_id, "direction": direction, **alike}
                for node_id, direction in enumerate(directions, 2 * number)
                if node_id in self._used
            ]
        return pa.Table.from_pylist(rows, OP_NODES.arrow)


class Repeats:
    """Counts the calls of each operator in one turn of its module, from slice to slice."""

    def __init__(self) -> None:
        self._keys = self._counts = self._ends = np.empty(0, np.int64)

    def forget_before(self, time_ns: int) -> None:
        kept = self._ends >= time_ns
        self._keys, self._counts, self._ends = (
            self._keys[kept],
            self._counts[kept],
            self._ends[kept],
        )

    def count(self, keys: IntArray, ends: IntArray) -> IntArray:
        """1 for each key's first row, and so on. A key cannot come again after its `ends`."""
        firsts, groups = distinct(keys)
        earlier = find(self._keys, keys[firsts])
        before, sizes = at(self._counts, earlier, 0), np.bincount(groups, minlength=len(firsts))
        order = np.argsort(groups, kind="stable")
        counts = np.empty(len(keys), np.int64)
        counts[order] = np.arange(len(keys)) - (np.cumsum(sizes) - sizes - before)[groups[order]]

        is_silent = np.ones(len(self._keys), bool)
        is_silent[earlier[earlier >= 0]] = False
        self._keys, self._counts, self._ends = (
            np.concatenate((old[is_silent], new))
            for old, new in (
                (self._keys, keys[firsts]),
                (self._counts, before + sizes),
                (self._ends, ends[firsts]),
            )
        )
        return np.minimum(counts + 1, _MAX_REPEATS)
