"""How the figures of links and ports are kept: as metrics, and in a step's record."""

import struct

MAX_LINKS = 8  # of a process in one sample: those that were busy the longest
MAX_PORTS = 32  # of a node

TICK_S = 0.004  # the kernel counts a socket's busy time in ticks, so a quick link may show none

# The record's `link`, as in native/monitor/history_format.h. Its rates are half floats.
IN_A_RECORD = struct.Struct("<3e3H")
RATE_UNIT, MAX_RATE = 1e6, 65504e6  # in bytes a second

# It gives the figure, the sender's address or port, and the receiver's address if it has one.
NAME_PATTERN = r"^(?:Link|Port) (\w+): (\S+)(?: > (\S+))?$"


def link_metric(figure: str, source: str, target: str) -> str:
    return f"Link {figure}: {source} > {target}"


def port_metric(figure: str, port: str) -> str:
    return f"Port {figure}: {port}"
