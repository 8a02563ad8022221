"""Answers questions about kernels, operators and GPUs from their names."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ranktape.model.compute.rule_files import Rule, read_rules, read_users_rules

_SHIPPED = Path(__file__).with_name("rules.toml")
# One bare WMMA tile takes 18 or more, from Turing to Blackwell.
_TOO_FEW_REGISTERS = 16

# `re` keeps only 512 patterns, and compiling them all at loading would take longer than parsing.
_compiled = cache(re.compile)


class Rules:
    """For each question, the first rule that matches and has an answer gives it."""

    def __init__(self, *files: dict[str, list[Rule]]) -> None:
        self._kernels, self._operators, self._gpus = (
            [rule for file in files for rule in file.get(section, ())]
            for section in ("kernels", "operators", "gpus")
        )

    @property
    def content(self) -> object:
        """The rules as plain values, for the key of a result that depends on them."""
        return self._kernels, self._operators, self._gpus

    def uses_tensor_cores(self, kernel_name: str, registers: int | None = None) -> bool | None:
        """The answer is None if unknown. A thread's `registers` count only where no rule tells."""
        answer = _first(self._kernels, "tensor_cores", kernel_name)
        if answer is None and registers and registers <= _TOO_FEW_REGISTERS:
            return False
        return answer if isinstance(answer, bool) else None

    def is_product_kernel(self, kernel_name: str) -> bool:
        """Whether it is a matrix product, convolution or attention, on tensor cores or not."""
        return bool(_first(self._kernels, "product", kernel_name))

    def kernel_dtype(self, kernel_name: str) -> str | None:
        """The precision of a product's inputs, where its name tells it."""
        dtype = _first(self._kernels, "dtype", kernel_name)
        return str(dtype) if dtype and self.is_product_kernel(kernel_name) else None

    def is_eligible(self, operator_name: str) -> bool:
        """Whether the operator could run on tensor cores."""
        for rule in self._operators:
            if any(_compiled(pattern).fullmatch(operator_name or "") for pattern in rule["match"]):
                return bool(rule["eligible"])
        return False

    def peak_flops(self, gpu_name: str, dtype: str) -> float | None:
        """Dense FLOP/s. `float32` is without tensor cores, and `tf32` with them."""
        tflops = _first(self._gpus, dtype, gpu_name) if dtype != "match" else None
        return None if tflops is None else float(tflops) * 1e12


def load_rules(path: str | os.PathLike[str] | None = None) -> Rules:
    """The shipped rules, behind those in `path` or else in the file that RANKTAPE_RULES names."""
    path = path or os.environ.get("RANKTAPE_RULES")
    shipped = read_rules(_SHIPPED)
    return Rules(read_users_rules(Path(path)), shipped) if path else Rules(shipped)


def _first(rules: Sequence[Rule], key: str, name: str | None) -> Any:
    if not name:
        return None
    for rule in rules:
        if key in rule:
            for pattern in rule["match"]:
                if pattern in name if pattern.isidentifier() else _compiled(pattern).search(name):
                    return rule[key]
    return None
