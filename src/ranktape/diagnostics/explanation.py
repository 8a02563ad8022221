"""What a diagnostic's code means."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Explanation:
    severity: Severity
    message: str
    remedy: str
