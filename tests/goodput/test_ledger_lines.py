"""The ledger as it is shown."""

import pytest

from ranktape.analysis.digest import ledger_lines
from ranktape.render.goodput_text import goodput_title

pytestmark = pytest.mark.quick


def test_the_shares_of_a_window_are_of_what_was_recorded():
    seconds = {"unknown": 99, "data": 0.25}
    badput = [{"kind": kind, "seconds": time, "parts": []} for kind, time in seconds.items()]
    goodput = {"wall_s": 100, "productive_s": 0.75, "share": 0.75, "badput": badput}

    assert goodput_title(goodput) == "Goodput is 75% of the 1.0 s that the recording shows"
    assert [line[:3] for line in ledger_lines(goodput)] == [
        ("productive", 0.75, 0.75),
        ("data", 0.25, 0.25),
        ("unknown", 99, None),
    ]
