"""What the injector tells the containers that it adds."""

import json
from dataclasses import asdict, dataclass

from ranktape.util.errors import RanktapeError


@dataclass(frozen=True)
class SidecarConfig:
    flags: str
    processes: list[str]
    containers: list[str]
    output: str  # as in `Destination.name`
    size_bytes: int
    linger_s: int
    owner: str
    passed_on: list[str]  # the variables of the sidecar that the job gets too
    monitors: bool = False  # a pod that 0.1.0 injected has none of these
    on_finding: str = ""
    job: str = ""
    most_gpus: int | None = None  # if its containers see more than this, some are other jobs'

    def as_variable(self) -> str:
        """Kubernetes expands $(NAME) in a variable's value, and halves a doubled dollar."""
        return json.dumps(asdict(self)).replace("$", "\\u0024")

    @staticmethod
    def parse(text: str) -> "SidecarConfig":
        try:
            given = json.loads(text)
            known = [name for name in SidecarConfig.__dataclass_fields__ if name in given]
            return SidecarConfig(**{name: given[name] for name in known})
        except (ValueError, KeyError, TypeError, RecursionError):
            raise RanktapeError("this runs only in a pod that ranktape has injected.") from None
