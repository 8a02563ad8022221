"""The tensors' memory over time, by holder, on the few devices that say most."""

from ranktape.analysis.memory.holders import Holders
from ranktape.analysis.memory.words import TITLES, most_telling
from ranktape.analysis.page.bins import clipped
from ranktape.util.queries import Row

_MAX_CHARTS = 4


def holder_charts(holders: Holders, origin_ns: int) -> list[Row]:
    """In the order of `most_telling`."""
    curves = {id(row): curve for row, curve in holders.with_curves}
    return [
        {
            "times_s": [(time_ns - origin_ns) / 1e9 for time_ns in curve["times_ns"]],
            "bands": [
                {
                    "holder": band["holder"],
                    "name": clipped(band["where"] or TITLES[band["holder"]]),
                    "is_line": bool(band["where"]),
                    "bytes": band["bytes"],
                }
                for band in curve["bands"]
            ],
        }
        for curve in (curves[id(row)] for row in most_telling(holders.rows)[:_MAX_CHARTS])
    ]
