"""What comes before a verdict that was reached on part of the events."""

from ranktape.analysis.report import Report
from ranktape.store.caveats import DAMAGE_CODES

DAMAGE_WARNING = "Some of the input is damaged, so this may be wrong. See Diagnostics."


def is_damaged(report: Report) -> bool:
    return any(it["code"] in DAMAGE_CODES for it in report["diagnostics"])
