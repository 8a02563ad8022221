"""A row for each port and each TCP link between ranks."""

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.links.figures import read_figures
from ranktape.analysis.page.bins import clipped
from ranktape.util.queries import Row
from ranktape.util.wording import as_runs

_MAX_ROWS = 1024


def link_rows(analysis: Analysis) -> Row | None:
    """The slowest come first. None unless some rate is known."""
    if not (matrix := analysis.matrix):
        return None
    if not (figures := read_figures(analysis.run, analysis.breakdown, matrix)):
        return None
    rates = figures.rates(slice(None))
    peers = rates.of_peers(figures.peers)
    # Noise may pass the rule for one link, so only what the verdict confirms is marked.
    blamed = set(analysis.slow_link.ranks) if analysis.slow_link else set()
    is_under = rates.are_under(peers)
    known = np.flatnonzero(rates.reached)
    rows = []
    for place in known[np.argsort(rates.reached[known] / peers.reached[known], kind="stable")]:
        link, is_port = figures.links[place], not figures.links[place].target
        is_blamed = not blamed.isdisjoint((*link.senders, *link.receivers))
        rows.append(
            {
                "name": clipped(link.source if is_port else f"{link.source} → {link.target}"),
                "is_culprit": bool(is_under[place] and is_blamed),
                "host": link.host and clipped(link.host),
                "senders": as_runs(link.senders),
                "receivers": as_runs(link.receivers) or None,
                "sent_bytes": float(figures.sent[:, place].sum()),
                "bytes_per_s": float(rates.reached[place]),
                "peers_bytes_per_s": float(peers.reached[place]),
                "resent_bytes": None if is_port else float(figures.resent[:, place].sum()),
                "errors": float(figures.errors[:, place].sum()) if is_port else None,
                "drops": float(figures.drops[:, place].sum()) if is_port else None,
            }
        )
        if len(rows) == _MAX_ROWS:
            break
    return {"count": len(known), "rows": rows} if rows else None
