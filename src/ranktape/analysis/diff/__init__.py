"""What changed between two jobs. The result is the JSON of `ranktape diff`."""

from ranktape.analysis.diff.comparison import build_diff

__all__ = ["build_diff"]
