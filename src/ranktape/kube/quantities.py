"""Kubernetes' quantities, such as 500m, 4Gi and 1E9."""

import re
from fractions import Fraction

_SCALES = {
    **{it: Fraction(1000) ** power for power, it in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
# The grammar of k8s.io/apimachinery/pkg/api/resource, with bounds on the digits.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,99}(?:\.\d{0,99})?|\.\d{1,99}))(?:([eE][+-]?\d{1,3})|([a-zA-Z]*))", re.ASCII
)


def amount(quantity: object) -> Fraction:
    """The quantity's value, or 0 if it is no quantity."""
    if not (found := _QUANTITY.fullmatch(str(quantity).strip())):
        return Fraction(0)
    number, exponent, suffix = found.groups("")
    return Fraction(number + exponent) * _SCALES.get(suffix, 0)
