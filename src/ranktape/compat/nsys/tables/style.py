"""A format with its arguments, such as `csv:dur=us:nohdr`."""

from dataclasses import dataclass, field

from ranktape.util.errors import RanktapeError

SUFFIXES = {
    "column": "txt",
    "table": "txt",
    "csv": "csv",
    "tsv": "tsv",
    "json": "json",
    "hdoc": "html",
    "htable": "html",
}
# Each unit's size, and how many decimals nsys gives it.
TIME_UNITS = {"ns": (1, 1), "us": (10**3, 3), "ms": (10**6, 4), "sec": (10**9, 4)}
BYTE_UNITS = {
    "B": (1, 1),
    "KB": (10**3, 2),
    "KiB": (2**10, 2),
    "MB": (10**6, 3),
    "MiB": (2**20, 3),
    "GB": (10**9, 3),
    "GiB": (2**30, 3),
}
ARGUMENTS = (
    "units, as in dur=us or mem=KiB, and nohdr, nofmt, noconv, nohdrunit, colmax=N and widths"
)
_CATEGORIES = {
    "ts": ("ts",),
    "dur": ("dur",),
    "time": ("ts", "dur"),
    "mem": ("mem",),
    "thru": ("thru",),
    "bytes": ("mem", "thru"),
}
_NATIVE_UNITS = {"ts": "ns", "dur": "ns", "mem": "B", "thru": "B"}


@dataclass
class Style:
    name: str
    units: dict[str, str]
    switches: set[str] = field(default_factory=set)
    widest: int = 100  # of a column that is not given a width; 0 for no limit
    widths: list[int | None] = field(default_factory=list)

    @property
    def is_aligned(self) -> bool:
        return self.name in ("column", "table")


def parse_style(typed: str, time_unit: str = "ns") -> Style:
    name, *arguments = typed.split(":")
    style = Style(
        name.strip().lower(), {"ts": time_unit, "dur": time_unit, "mem": "MB", "thru": "MB"}
    )
    if style.name not in SUFFIXES:
        raise RanktapeError(f"there is no format {name!r}. Choose from {', '.join(SUFFIXES)}.")
    for argument in filter(None, arguments):
        key, _, value = argument.partition("=")
        is_number = (value or key).isdecimal() and len(value or key) < 6
        if (
            value in (TIME_UNITS if key in ("ts", "dur", "time") else BYTE_UNITS)
            and key in _CATEGORIES
        ):
            style.units |= dict.fromkeys(_CATEGORIES[key], value)
        elif argument in ("nohdr", "nofmt", "noconv", "nohdrunit"):
            style.switches.add(argument)
        elif key == "colmax" and is_number:
            style.widest = int(value)
        elif argument == "." or (is_number and not value):
            style.widths.append(int(argument) if is_number else None)
        elif key != "autolines":  # widths always fit every line
            raise RanktapeError(
                f"the format {style.name} takes no {argument!r}. It takes {ARGUMENTS}."
            )
    if "noconv" in style.switches:
        style.units = _NATIVE_UNITS
    return style
