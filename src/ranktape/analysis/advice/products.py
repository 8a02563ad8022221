"""The sampled matrix products, convolutions and attention, by what keeps them from full speed."""

import re
from dataclasses import dataclass

from ranktape.analysis.advice.context import AdviceContext
from ranktape.model.compute.flops import Signature, dimensions, operand_dtype
from ranktape.model.compute.rules import Rules

FULL_PRECISION = ("float32", "tf32")
_MULTIPLES = {"float16": 8, "bfloat16": 8, "float8": 16, "int8": 16}  # 16 bytes
_NARROW_LOADS = re.compile(r"align[124](?!\d)")  # CUTLASS's kernels for sizes that do not align
_MEMORY_BOUND = re.compile(r"gemv|dot_kernel|depthwise|conv2d_c1_k1|grouped_direct", re.IGNORECASE)
_MIN_CHANNELS = 5  # an image's colours are not the user's to pad


@dataclass(frozen=True)
class Product:
    kernel: str
    operator: str | None
    share: float  # of the sampled compute
    tensor_cores: bool | None
    dtype: str | None
    sizes: dict[str, int]

    @property
    def is_reduced(self) -> bool:
        return self.dtype in _MULTIPLES

    @property
    def multiple(self) -> int:
        return _MULTIPLES.get(self.dtype or "", 1)

    @property
    def odd_sizes(self) -> dict[str, int]:
        return {
            name: size
            for name, size in self.sizes.items()
            if size % self.multiple and size >= _MIN_CHANNELS
        }

    @property
    def is_misaligned(self) -> bool:
        """Only some sizes matter, and cuDNN pads by itself, so the kernel must show the harm."""
        if self.is_reduced and _NARROW_LOADS.search(self.kernel):
            return True
        return self.tensor_cores is False and bool(self.odd_sizes)


def read_products(context: AdviceContext, rules: Rules) -> list[Product]:
    """The longest first, without those that tensor cores cannot speed up."""
    products, dtypes = [], {}
    for kernel, operator, tensor_cores, share, *call in context.ask_sample("products"):
        if kernel not in dtypes:
            is_wanted = rules.is_product_kernel(kernel) and not _MEMORY_BOUND.search(kernel)
            dtypes[kernel] = is_wanted, rules.kernel_dtype(kernel)
        is_wanted, dtype = dtypes[kernel]
        if not is_wanted:
            continue
        signature = Signature(*call) if call[0] else None
        sizes = dimensions(signature) if signature else {}
        dtype = dtype or (operand_dtype(signature) if signature else None)
        if dtype != "float64":
            products.append(Product(kernel, operator, share, tensor_cores, dtype, sizes))
    return products
