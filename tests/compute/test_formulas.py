import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranktape.model.compute.convolutions import PLACES
from ranktape.model.compute.flops import (
    FlopCounter,
    Signature,
    dimensions,
    has_formula,
    operand_dtype,
)
from ranktape.model.compute.products import FORMULAS

DATA, WEIGHT, OUTPUT = [2, 6, 10, 10], [8, 6, 3, 3], [2, 8, 5, 5]
ONE_PASS = 2 * (2 * 5 * 5) * (8 * 6 * 3 * 3)


def call(name, *shapes, arguments=None):
    return Signature(f"aten::{name}", json.dumps(shapes), None, arguments and json.dumps(arguments))


def count(*signatures):
    return FlopCounter().count(signatures)


def test_cudas_operators_agree_with_pytorchs_registry():
    import torch
    from torch.utils.flop_counter import flop_registry

    def theirs(name, *shapes):
        tensors = [torch.empty(it, device="meta") for it in shapes]
        return flop_registry[getattr(torch.ops.aten, name)](*tensors)

    # Fewer heads of keys than of queries, and another head size for values.
    query, key, value, gradient = [2, 6, 11, 16], [2, 3, 13, 16], [2, 3, 13, 24], [2, 6, 11, 24]
    forward, backward = (query, key, value), (gradient, query, key, value)
    for kind in ("flash", "efficient", "cudnn"):
        name = f"_scaled_dot_product_{kind}_attention"
        expected = [theirs(name, *forward), theirs(f"{name}_backward", *backward)]
        assert count(call(name, *forward), call(f"{name}_backward", *backward)) == expected

    # The operators beneath those have the sequence before the heads.
    for prefix in (
        "aten::_flash_attention",
        "aten::_efficient_attention",
        "flash_attn::_flash_attn",
    ):
        swapped = [
            Signature(f"{prefix}_{way}", json.dumps([[b, s, h, d] for b, h, s, d in shapes]))
            for way, shapes in (("forward", forward), ("backward", backward))
        ]
        assert count(*swapped) == expected

    scaled = ([32, 48], [48, 16], [], [])
    assert count(call("_scaled_mm", *scaled)) == [theirs("_scaled_mm", *scaled)]


def test_packed_sequences_have_no_count():
    packed, offsets = [1, 100, 4, 16], [5]
    assert count(
        call("_efficient_attention_forward", packed, packed, packed, [], offsets, offsets),
        call("_flash_attention_forward", *[packed[1:]] * 3, offsets, offsets),
    ) == [None, None]


def test_wrappers_have_no_formula():
    wrappers = ("linear", "matmul", "conv2d", "einsum", "scaled_dot_product_attention")
    assert not any(has_formula(f"aten::{it}") for it in wrappers)


def test_with_no_arguments_a_backward_pass_gives_the_size_of_the_output():
    forward = call("convolution", DATA, WEIGHT)
    backward = call("convolution_backward", OUTPUT, DATA, WEIGHT)
    counter = FlopCounter()

    assert counter.count([forward]) == [None]
    assert counter.count([forward, backward]) == [ONE_PASS, None]  # which gradients is unknown
    assert counter.count([forward]) == [ONE_PASS]

    other_stride = call("convolution_backward", [2, 8, 10, 10], DATA, WEIGHT)
    assert counter.count([forward, other_stride]) == [None, None]


def test_with_no_arguments_only_channels_tell_whether_it_is_transposed():
    def forward_flops(data, weight, output):
        backward = call("convolution_backward", output, data, weight)
        return count(call("convolution", data, weight), backward)[0]

    assert forward_flops(OUTPUT, WEIGHT, DATA) == ONE_PASS
    assert forward_flops(DATA, [6, 6, 3, 3], [2, 6, 5, 5]) is None


def test_each_gradient_of_a_depthwise_convolution_costs_one_forward_pass():
    data, weight, output = [2, 6, 10, 10], [6, 1, 3, 3], [2, 6, 8, 8]
    arguments = [*[None] * 4, [1, 1], [0, 0], [1, 1], False, [0, 0], 6, [True, True, False]]

    backward = call("convolution_backward", output, data, weight, arguments=arguments)

    assert count(backward) == [2 * (2 * 2 * 64 * 6 * 9)]


def test_the_backward_operators_of_old_pytorch():
    forward = call("convolution", DATA, WEIGHT)
    of_input = call("cudnn_convolution_backward_input", [], OUTPUT, WEIGHT)
    of_weight = call("cudnn_convolution_backward_weight", [], OUTPUT, DATA)
    assert count(forward, of_input, of_weight) == [ONE_PASS] * 3
    assert count(of_weight) == [None]

    # With a second kernel between the same shapes, a weight's gradient could be either's.
    shortcut = [8, 6, 1, 1]
    more = call("convolution", DATA, shortcut), call(of_input.name[6:], [], OUTPUT, shortcut)
    assert count(forward, of_input, of_weight, *more) == [
        *(ONE_PASS, ONE_PASS, None),
        *(ONE_PASS // 9, ONE_PASS // 9),
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("convolution", [None, None, None, [2], [1], [1], False, [0], 1]),
        ("cudnn_convolution", [None, None, [1, 1], [2, 2], [1, 1], 1]),
        ("miopen_convolution", [None, None, None, [1, 1], [2, 2], [1, 1], 1]),
        ("cudnn_convolution_relu", [None, None, None, [2, 2], [1, 1], [1, 1], 1]),
        ("cudnn_convolution_add_relu", [None, None, None, 1, None, [2, 2], [1, 1], [1, 1], 1]),
    ],
)
def test_each_library_orders_its_arguments_in_its_own_way(name, arguments):
    assert count(call(name, DATA, WEIGHT, arguments=arguments)) == [ONE_PASS]


def test_dimensions():
    def channels(*arguments, **options):
        return tuple(dimensions(call(*arguments, **options)).values())

    transposed = [None, None, None, [1, 1], [0, 0], [1, 1], True, [0, 0], 2]
    assert dimensions(call("addmm", [7], [3, 5], [5, 7])) == {"M": 3, "N": 7, "K": 5}
    assert dimensions(call("_flash_attention_forward", *[[1, 9, 2, 40]] * 3)) == {"head size": 40}
    assert dimensions(call("convolution", DATA, [8, 3, 3, 3])) == {
        "input channels": 3,
        "output channels": 4,
    }
    assert channels("convolution", DATA, [6, 5, 3, 3], arguments=transposed) == (3, 5)
    assert channels("convolution_backward", OUTPUT, DATA, WEIGHT) == (6, 8)
    assert channels("convolution", DATA, [6, 1, 3, 3]) == ()  # depthwise, or transposed?
    assert channels("mm", [3, 5], [6, 7]) == ()


def test_the_operands_dtype_is_not_the_biass():
    dtypes = '["float32","float8_e4m3fn","float8_e4m3fn"]'
    assert operand_dtype(Signature("aten::addmm", None, dtypes, None)) == "float8"
    assert operand_dtype(Signature("aten::add", None, dtypes, None)) is None


_NUMBERS = st.integers(-1, 3) | st.sampled_from([1 << 62, 1 << 70, 1.5, True, None, "3"])
_ITEMS = st.lists(st.integers(0, 3), min_size=2, max_size=4) | st.lists(_NUMBERS) | _NUMBERS
_TEXTS = st.lists(_ITEMS, max_size=11).map(json.dumps) | st.sampled_from(
    [
        None,
        "",
        "[[2,",
        "{}",
        "[" * 5000,
        json.dumps([[2, 2, 2, 2]] * 4),
        json.dumps([[1 << 62] * 2] * 3),
    ]
)


@given(_TEXTS, _TEXTS)
def test_garbage_is_never_an_error(shapes, arguments):
    signatures = [Signature(it, shapes, arguments, arguments) for it in (*FORMULAS, *PLACES)]
    for signature, flops in zip(signatures, count(*signatures), strict=True):
        assert flops is None or 0 <= flops < 1 << 63
        assert all(type(it) is int for it in dimensions(signature).values())
        assert isinstance(operand_dtype(signature), str | None)
