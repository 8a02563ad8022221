"""A small transformer: its operators and their kernels. Each stands for many of a real model's."""

from typing import NamedTuple

PHASE_SHARES = {"forward": 0.31, "backward": 0.62, "optimizer": 0.07}  # of the GPU's work


class Operator(NamedTuple):
    name: str
    kernel: str
    share: float  # of a layer's time, or of the optimizer's
    node: str = ""  # autograd's
    backward_kernel: str = ""


def _elementwise(functor: str) -> str:
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}>(int)"


def _for_each(functor: str) -> str:
    return f"void at::native::multi_tensor_apply_kernel<at::native::{functor}<float> >(float)"


_GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_{}_n_tilesize128x128x64_kernel"

ATTENTION = Operator(
    "aten::scaled_dot_product_attention",
    "void pytorch_flash::flash_fwd_kernel<128>(Flash_fwd_params)",
    0.38,
    "ScaledDotProductFlashAttentionBackward0",
    "void pytorch_flash::flash_bwd_dq_dk_dv_loop_kernel<128>(Flash_bwd_params)",
)
LINEAR = Operator("aten::linear", _GEMM.format("tn"), 0.54, "AddmmBackward0", _GEMM.format("nt"))
GELU = Operator(
    "aten::gelu",
    _elementwise("GeluCUDAKernelImpl"),
    0.08,
    "GeluBackward0",
    _elementwise("GeluBackwardCUDAKernelImpl"),
)
LOSS = Operator(
    "aten::cross_entropy_loss",
    "void at::native::nll_loss_forward_reduce_cuda_kernel_2d<float>(float*)",
    0.01,
    "NllLossBackward0",
    "void at::native::nll_loss_backward_reduce_cuda_kernel_2d<float>(float*)",
)
EXTRA = Operator("aten::copy_", _elementwise("direct_copy_kernel_cuda"), 0)

# Each module of a layer: its name, its class and its operators.
LAYER = (("attention", "Attention", (ATTENTION,)), ("mlp", "MLP", (LINEAR, GELU)))
OPERATORS_PER_LAYER = sum(len(operators) for _, _, operators in LAYER)

UPDATE = (
    Operator("aten::_foreach_lerp_", _for_each("TernaryOpScalarFunctor"), 0.3),
    Operator("aten::_foreach_sqrt", _for_each("UnaryOpFunctor"), 0.25),
    Operator("aten::_foreach_addcdiv_", _for_each("PointwiseOpScalarListFunctor"), 0.45),
)
