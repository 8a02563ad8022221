"""Everything that can be dropped, repaired or missing in a run, each with its remedy."""

from dataclasses import dataclass

from ranktape.diagnostics.explanation import Explanation, Severity
from ranktape.diagnostics.general import GENERAL
from ranktape.diagnostics.gpu import GPU
from ranktape.diagnostics.pods import PODS
from ranktape.diagnostics.ray import RAY
from ranktape.diagnostics.reading import READING

__all__ = ["CATALOG", "Diagnostic", "Explanation", "Severity"]

CATALOG: dict[str, Explanation] = GENERAL | GPU | PODS | RAY | READING


@dataclass(frozen=True)
class Diagnostic:
    code: str
    detail: str = ""
    count: int = 1
    process_id: int | None = None

    @property
    def explanation(self) -> Explanation:
        return CATALOG.get(self.code, _FROM_NEWER_VERSION)

    @property
    def message(self) -> str:
        return self.explanation.message + (f": {self.detail}" if self.detail else "")


_FROM_NEWER_VERSION = Explanation(
    "warning", "A newer ranktape left a note that this one cannot explain", "Upgrade ranktape."
)
