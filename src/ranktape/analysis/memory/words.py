"""What findings, the terminal and the page all say of who holds the tensors."""

from ranktape.analysis.report import DeviceHolders, GrowingHolder, HolderPart, HoldersAt
from ranktape.util.wording import shortened, size

TITLES = {
    "parameters": "parameters",
    "buffers": "buffers",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "activations",
    "backward": "temporaries of backward",
    "update": "temporaries of the update",
    "distributed": "buffers of DDP or FSDP",
    "other": "other tensors",
    "unknown": "of unknown origin",
}
_HOLDERS_IN_A_SENTENCE = 4
_NOTICED_SHARE = 0.01  # of the largest peak; a GPU job has a few tensors on the CPU too


def most_telling(rows: list[DeviceHolders]) -> list[DeviceHolders]:
    """Those that ran out come first, and then the fullest."""
    least = _NOTICED_SHARE * max((row["peak"]["bytes"] for row in rows), default=0)
    noticed = [row for row in rows if row["peak"]["bytes"] >= least or row["growth"]]
    return sorted(noticed, key=lambda row: (not row["out_of_memory"], -row["peak"]["bytes"]))


def place(row: DeviceHolders) -> str:
    """Such as "rank 1, GPU 0"."""
    owner = f"pid {row['pid']}" if row["rank"] is None else f"rank {row['rank']}"
    return f"{owner}, " + ("CPU" if row["device"] is None else f"GPU {row['device']}")


def part_name(part: HolderPart | GrowingHolder) -> str:
    return (
        f"in {shortened(part['module'])}"
        if part["module"]
        else f"from {shortened(part['where'] or '')}"
    )


def held_by(moment: HoldersAt) -> str:
    """Such as "3.0 GiB activations, 1.0 GiB from load (train.py:31)"."""
    words = []
    for own in moment["holders"][:_HOLDERS_IN_A_SENTENCE]:
        if own["bytes"] < _NOTICED_SHARE * moment["bytes"]:
            break
        largest = own["parts"][0] if own["holder"] == "other" and own["parts"] else None
        if largest and 2 * largest["bytes"] > own["bytes"]:
            words.append(f"{size(largest['bytes'])} {part_name(largest)}")
        else:
            words.append(f"{size(own['bytes'])} {TITLES[own['holder']]}")
    return ", ".join(words)


def growth_sentence(growth: GrowingHolder) -> str:
    subject = (
        f"from {shortened(growth['where'])}" if growth["where"] else f"({TITLES[growth['holder']]})"
    )
    return (
        f"The tensors {subject} grow by {size(growth['bytes_per_step'])} a step, "
        f"to {size(growth['bytes'])}."
    )
