"""Ranges that each have a name of their own, such as a sample's."""

from support.commands import run
from support.runs import recording

import ranktape
from ranktape.analysis.analysis import Analysis
from ranktape.analysis.timeline.excerpts import take_excerpts


def test_the_report_finds_the_longest_and_the_page_takes_only_the_first(emit):
    long = ["push", "long", "sleep", 300, "pop"]
    run(emit, "numbered", 80_000, *long, env=recording())

    with ranktape.open("run") as opened:
        report = (analysis := Analysis(opened)).report(top=3)
        [place] = take_excerpts(analysis)["places"]

    assert len(report["ranges"]) == 3 and report["ranges"][0]["name"] == "long"
    assert place["title"].endswith("(its start)")
    assert 100 < len(place["picture"]["names"]) < 70_000
