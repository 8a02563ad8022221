"""How much a job gets through: samples and tokens a second, and its requests to `generate`."""

import json
import math
from typing import NamedTuple, cast

import numpy as np

from ranktape.analysis.report import Requests, Throughput
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.steps.warm_up import MIN_STEPS
from ranktape.store.pushdown import narrowed
from ranktape.store.run import Run
from ranktape.util.queries import Row, load_query

# So many are read, which costs little in a run of any size.
_RANKS, _STEPS = 2, 16

_EMBEDDING = "aten::embedding"
_BATCHED = {
    "aten::linear": 2,
    "aten::conv1d": 3,
    "aten::conv2d": 4,
    "aten::conv3d": 5,
}  # dimensions
# If one of the others comes first, the batch is not known.
_LAYERS = (
    *(_EMBEDDING, *_BATCHED),
    *("aten::embedding_bag", "aten::lstm", "aten::gru", "aten::matmul", "aten::addmm", "aten::mm"),
)
_RESHAPES = ("aten::view", "aten::reshape", "aten::flatten", "aten::transpose", "aten::permute")


class _Batch(NamedTuple):
    samples: float  # NaN if unknown
    tokens: float


def infer_throughput(run: Run, attempt: int, matrix: StepMatrix | None) -> Throughput | None:
    """From the shape of what enters the model's first layer. None wherever that is in doubt."""
    if matrix is None or any(track.marked.source != "optimizer" for track in matrix.tracks):
        return None
    ranks = len({track.process_id for track in matrix.tracks})
    query = load_query("analysis", "only_data_parallel", attempt=attempt, ranks=ranks)
    if ranks != len(matrix.tracks) or not run.stored_sql(query)[0]["is_so"]:
        return None
    sampled = [_in_a_step(run, matrix, index) for index in range(min(ranks, _RANKS))]
    rates = np.mean(sampled, axis=0) * ranks / (matrix.step_ns.mean() / 1e9)
    if np.isnan(rates).all():
        return None
    samples, tokens = (None if math.isnan(rate) else float(rate) for rate in rates)
    return {"samples_per_s": samples, "tokens_per_s": tokens, "is_inferred": True}


def _in_a_step(run: Run, matrix: StepMatrix, index: int) -> _Batch:
    """The mean over the middle steps of one track, with all the batches that a step accumulates."""
    track, places = matrix.tracks[index], matrix.places[index]
    first = max(len(places) - _STEPS, 0) // 2
    places = places[first : first + _STEPS]
    spans, steps = track.marked.spans, int(places[-1] - places[0]) + 1
    fragments = {"tid": track.marked.tid or 0, "layers": _LAYERS, "reshapes": _RESHAPES}
    query = load_query("analysis", "batches", **fragments)
    start_ns, end_ns = spans.starts[places[0]], spans.ends[places[-1]]
    rows = run.stored_sql(narrowed(run, query, [track.process_id], start_ns, end_ns))
    if len(rows) < steps or (len(rows) > steps and _may_repeat_batches(rows, steps)):
        return _Batch(math.nan, math.nan)
    return _Batch(*np.sum([_batch(row) for row in rows], axis=0) / steps)


def _may_repeat_batches(rows: list[Row], steps: int) -> bool:
    """A GAN and L-BFGS run several backward passes on one batch, which is no accumulation."""
    loop = rows[0]
    if loop["fetches"]:
        # A loader may be a batch ahead, which in very few steps cannot be told from a repeat.
        return bool(len(rows) - loop["fetches"] > (1 if steps >= MIN_STEPS else 0))
    return bool(loop["optimizers"] > 1 or loop["closures"] > steps)


def _batch(row: Row) -> _Batch:
    layers = [it for it in row["operators"] if it["name"] in _LAYERS]
    # An embedding of positions may come first, and has one row for the whole batch.
    if [it["name"] for it in layers] == [_EMBEDDING] * 2:
        positions, tokens = (_input(it)[0] for it in layers)
        if len(tokens) == 2 and positions in ([1, tokens[1]], [tokens[1]]):
            layers = layers[1:]
    if not layers or layers[0]["name"] not in (_EMBEDDING, *_BATCHED):
        return _Batch(math.nan, math.nan)
    name, (shape, dtype) = layers[0]["name"], _input(layers[0])
    if not shape or len(shape) < _BATCHED.get(name, 1):
        return _Batch(math.nan, math.nan)
    earlier = map(_input, row["operators"][: row["operators"].index(layers[0])])
    reshaped = (it for it, of in earlier if of == dtype and math.prod(it) == math.prod(shape))
    shape = next((it for it in reshaped if len(it) > 1), shape)
    is_tokens = name == _EMBEDDING and len(shape) == 2
    is_sequence = is_tokens or (name == "aten::linear" and len(shape) == 3)
    return _Batch(
        math.nan if is_sequence and row["may_be_time_first"] else shape[0],
        math.prod(shape) if is_tokens else math.nan,
    )


def _input(operator: Row) -> tuple[list[int], str | None]:
    """The shape and dtype of an operator's data. An embedding's first argument is its weight."""
    place = int(operator["name"] == _EMBEDDING)
    try:
        shape, dtype = (json.loads(operator[it])[place] for it in ("shapes", "dtypes"))
        return list(map(int, shape)), dtype
    except (ValueError, LookupError, TypeError):
        return [], None


def request_totals(run: Run, attempt: int) -> Requests | None:
    if not run.stored_sql("select 1 as one from tallied_ranges() where kind = 'request' limit 1"):
        return None
    rows = run.stored_sql(load_query("analysis", "requests", attempt=attempt))
    return cast(Requests, rows[0]) if rows else None
