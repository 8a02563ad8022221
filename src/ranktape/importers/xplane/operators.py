"""XLA's operators. On a GPU they have no event of their own: each kernel names the one it runs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.importers.xplane.planes import Events

# Correlation ids count up, so their low bits index a table. Only its used pages take memory.
_SLOTS = 1 << 25
_NONE, _SEVERAL = 0, -1
_MAX_OPERATORS, _LONGEST_NAME = 100_000, 500


def operator_names(events: Events, rows: IntArray) -> pa.Array:
    """The framework's name, as in `jit(f)/dense/dot_general`, or else `MODULE/INSTRUCTION`."""
    instructions, modules, scoped = (
        _short(events.stats.texts(name)).take(rows).cast(pa.string())
        for name in ("hlo_op", "hlo_module", "name")
    )
    own = pc.binary_join_element_wise(modules.fill_null("XLA"), instructions, "/")
    return pc.if_else(pc.match_substring(scoped, "/").fill_null(False), scoped, own)


def _short(texts: pa.DictionaryArray) -> pa.DictionaryArray:
    cut = pc.utf8_slice_codeunits(texts.dictionary, 0, _LONGEST_NAME)
    return pa.DictionaryArray.from_arrays(texts.indices, cut)


class LaunchedOperators:
    """Which operator each launch was for."""

    def __init__(self) -> None:
        self._numbers = np.zeros(_SLOTS, np.int32)
        self._known: dict[str, int] = {}  # from 1

    def add(self, work: Events, correlation_ids: pa.Array) -> None:
        rows = np.flatnonzero(work.stats.has("hlo_op") & correlation_ids.is_valid().to_numpy(False))
        names = operator_names(work, rows).fill_null("").dictionary_encode()
        known = [self._number_of(name) for name in names.dictionary.to_pylist()]
        numbers = np.array(known, np.int32)[names.indices.to_numpy()]
        slots = correlation_ids.take(rows).to_numpy() % _SLOTS
        earlier = self._numbers[slots]
        self._numbers[slots] = numbers
        # A CUDA graph runs many operators in one launch, which is then of none.
        is_mixed = (self._numbers[slots] != numbers) | ((earlier != _NONE) & (earlier != numbers))
        self._numbers[slots[is_mixed]] = _SEVERAL

    def _number_of(self, name: str) -> int:
        if name and len(self._known) < _MAX_OPERATORS:
            return self._known.setdefault(name, len(self._known) + 1)
        return self._known.get(name, _SEVERAL)

    def of_launches(self, correlation_ids: pa.Array) -> tuple[BoolArray, pa.Array]:
        """Which of these have an operator, and the names of those."""
        numbers = self._numbers[correlation_ids.fill_null(0).to_numpy() % _SLOTS]
        has_one = (numbers > 0) & correlation_ids.is_valid().to_numpy(False)
        distinct, indices = np.unique(numbers[has_one], return_inverse=True)
        names = list(self._known)
        return has_one, pa.array([names[it - 1] for it in distinct], pa.string()).take(indices)
