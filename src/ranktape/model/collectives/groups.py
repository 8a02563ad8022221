"""Names process groups by their kind of parallelism, from the description that PyTorch keeps."""

import re

from ranktape.model.collectives.calls import NAMES
from ranktape.store.run import Run
from ranktape.util.queries import load_query

_KINDS = {
    "dp": r"dp|data(_parallel)?",
    "tp": r"tp|tensor(_model)?(_parallel)?",
    "pp": r"pp|pipe(line)?(_model)?(_parallel)?",
    "ep": r"ep|expert(_model)?(_parallel)?",
    "cp": r"cp|context(_parallel)?",
}
# DeviceMesh has `mesh_tp`, Megatron `TENSOR_MODEL_PARALLEL_GROUP`, and vLLM `tp:device`.
_AROUND = r"(mesh_)?({})(_group(_with_cp)?(_gloo)?|(:\w+)*)"
_SAYS_NOTHING = re.compile(r"|undefined|default_pg(:split:\d+)?|mesh_default")
_NAMED_DIMENSION = re.compile(r"^mesh_(?!dim_\d)")


def group_label(description: str | None) -> str | None:
    """`dp`, `tp` and so on; or else a mesh's dimension, or the description; None without one."""
    if description is None or _SAYS_NOTHING.fullmatch(description):
        return None
    for label, pattern in _KINDS.items():
        if re.fullmatch(_AROUND.format(pattern), description, re.IGNORECASE):
            return label
    return _NAMED_DIMENSION.sub("", description)


def labels_of_channels(run: Run) -> dict[int, str]:
    """By `Calls.channel`, for the groups that have a label."""
    described = run.stored_sql("select distinct description from process_groups")
    if not any(group_label(row["description"]) for row in described):
        return {}
    calls = load_query("model.collectives", "calls", names=list(NAMES), more=", description")
    rows = run.stored_sql(f"select distinct channel, description from ({calls}) order by all")
    return {row["channel"]: label for row in rows if (label := group_label(row["description"]))}
