"""The words on a slow link that the report and the live verdict share."""

CHECK_THE_PORTS = (
    "Check the speed and the errors of the ports at both ends (ethtool, ibstat), their cables, any "
    "traffic shaping (tc qdisc), and what else uses them. The fault may lie at either end."
)


def bit_rate(bytes_per_s: float) -> str:
    bits = 8 * bytes_per_s
    unit, size = ("Gbit/s", 1e9) if bits >= 1e9 else ("Mbit/s", 1e6)
    return f"{bits / size:,.{1 if bits < 9.95 * size else 0}f} {unit}"


def rate_against(rate: float, peers_rate: float | None, own_rate: float | None) -> str:
    """One of the two others must be known."""
    others = {"on its peers": peers_rate, "at other times": own_rate}
    against = " and ".join(f"{bit_rate(own)} {where}" for where, own in others.items() if own)
    return f"{bit_rate(rate)}, against {against}"
