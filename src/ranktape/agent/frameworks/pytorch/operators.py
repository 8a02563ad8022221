"""Binds the recorder to PyTorch's operator callbacks, after a self-test.

The recorder reads a few fields of PyTorch's C++ objects in place. Their offsets differ between
builds, so they are found here, by looking for known values in the objects of a few view
operators. These run no kernel, start no thread and draw no random number.
"""

import ctypes
import os
import struct
import sys
from typing import Any, Callable, Iterable, List

from ...recorder import Recorder
from ...wrapping import raise_if_the_jobs

_WORD = 8
_ARGUMENT_WORDS = 2  # a c10::IValue: its object, then its tag
_RECORD_WORDS = 56
_TENSOR_WORDS = 24
_THREAD_OFFSET = 88  # thread numbers are too small to search for, so this one is only verified

_Probe = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)


class Layout(ctypes.Structure):
    """Offsets into PyTorch's structures, as declared in native/torch/abi.h."""

    _fields_ = [
        (name, ctypes.c_uint32)
        for name in (
            "record_sequence",
            "record_inputs",
            "record_thread",
            "record_forward_thread",
            "record_id",
            "tensor_tag",
            "list_tag",
            "list_items",
            "tensor_sizes",
            "tensor_dtype",
            "integer_tag",
            "boolean_tag",
        )
    ]


class SelfTestError(Exception):
    pass


def record_operators(torch: Any, recorder: Recorder, with_operators: bool) -> None:
    # Before 2.0 the callback itself has another shape, so even the self-test would crash.
    if int(torch.__version__.split(".")[0]) < 2:
        raise SelfTestError("operators need 2.0 or later")
    missing = recorder.function("torch_bind", ctypes.c_char_p)(os.fsencode(torch._C.__file__))
    if missing:
        raise SelfTestError("cannot find " + os.fsdecode(missing))
    self_test = _SelfTest(torch, recorder)
    try:
        layout = self_test.run()
        try:
            self_test.prove_arguments()
        except Exception as error:
            raise_if_the_jobs(error)
            layout.integer_tag = layout.boolean_tag = 0
            recorder.diagnostic("pytorch_hook_failed", f"convolutions' arguments: {error}")
    finally:
        self_test.close()
    recorder.function("torch_record", None)(ctypes.byref(layout), int(with_operators))


def _require(condition: object, subject: str) -> None:
    if not condition:
        raise SelfTestError("the self-test could not find " + subject)


def _only(indexes: Iterable[int], subject: str) -> int:
    found = list(indexes)
    _require(len(found) == 1, subject)
    return found[0]


class _SelfTest:
    def __init__(self, torch: Any, recorder: Recorder) -> None:
        self._torch = torch
        self._probe = recorder.function("torch_probe", ctypes.c_uint64)
        self._describe = recorder.function("torch_describe", ctypes.c_size_t)
        self._describe_arguments = recorder.function("torch_describe_arguments", ctypes.c_size_t)
        self._pipe = os.pipe()
        self._thread = 0
        self._layout = Layout()

    def close(self) -> None:
        for fd in self._pipe:
            os.close(fd)

    def run(self) -> Layout:
        torch = self._torch
        small = torch.empty((3, 5, 7), dtype=torch.float64, requires_grad=True)
        deep = torch.empty((1, 2, 1, 3, 1, 2), dtype=torch.bfloat16)
        self._find_tensor_fields(small, deep)
        self._inspect(lambda: small.view_as(small), lambda at: self._find_inputs(at, small))
        self._inspect(
            lambda: torch.atleast_1d([small, deep]), lambda at: self._find_list(at, small)
        )
        self._find_numbers(small)
        described = self._inspect(lambda: deep.type_as(deep), self._described)
        _require(described == b'[[1,2,1,3,1,2],[1,2,1,3,1,2]]\0["bfloat16","bfloat16"]', "shapes")
        described = self._inspect(lambda: torch.atleast_1d([small, deep]), self._described)
        _require(described == b'[[[3,5,7],[1,2,1,3,1,2]]]\0["float64"]', "the shapes in a list")
        return self._layout

    def prove_arguments(self) -> None:
        """Tests reading arguments, after `run`. `expand` takes SymInts, `permute` integers."""
        tensor = self._torch.empty((3, 1, 7))
        self._inspect(lambda: tensor.expand((3, 5, 7), implicit=True), self._find_plain_tags)
        for operation, expected in (
            (lambda: tensor.expand((3, 5, -1), implicit=True), b"[null,[3,5,-1],true]"),
            (lambda: tensor.expand((3, 2, 7), implicit=False), b"[null,[3,2,7],false]"),
            (lambda: tensor.permute(2, 0, 1), b"[null,[2,0,1]]"),
            (lambda: tensor.narrow(2, 1, 4), b"[null,2,1,4]"),
        ):
            found = self._inspect(
                operation, lambda at: self._described(at, self._describe_arguments)
            )
            _require(found == expected, "integers and booleans")

    def _words(self, address: int, count: int) -> List[int]:
        """Reads through a pipe, so that a bad address gives zeros and not a crash."""
        size = count * _WORD
        try:
            written = os.write(self._pipe[1], (ctypes.c_char * size).from_address(address))
        except (OSError, ValueError) as error:
            raise_if_the_jobs(error)
            written = 0
        data = os.read(self._pipe[0], written) if written else b""
        return list(struct.unpack(f"{count}Q", data.ljust(size, b"\0")))

    def _inspect(self, operation: Callable[[], Any], look: Callable[[int], Any]) -> Any:
        """Calls `look` on the operation's outermost record, while its inputs are still there."""
        outcomes: List[Any] = []

        def on_record(record: int, _name: bytes) -> None:
            if not outcomes:
                try:
                    outcomes.append(look(record))
                except BaseException as error:
                    outcomes.append(error)

        # ctypes drops what a callback raises, and a signal's handler may raise outside that `try`.
        callback, hook, dropped = _Probe(on_record), sys.unraisablehook, []  # type: ignore[var-annotated]
        try:
            sys.unraisablehook = dropped.append
            self._thread = self._probe(callback)
            operation()
        finally:
            sys.unraisablehook = hook
            self._probe(None)
        for it in dropped:
            if it.exc_traceback and it.exc_traceback.tb_frame.f_code is on_record.__code__:
                raise it.exc_value
            hook(it)
        _require(outcomes, "any operator")
        if isinstance(outcomes[0], BaseException):
            raise outcomes[0]
        return outcomes[0]

    def _find_tensor_fields(self, small: Any, deep: Any) -> None:
        words = self._words(small._cdata, _TENSOR_WORDS)
        header = [small.dim(), *small.shape]
        sizes = _only((i for i in range(len(words)) if words[i : i + 4] == header), "sizes")
        # The dtype follows the element count, which follows the sizes, strides and offset.
        count = _only(
            (i for i in range(sizes + 11, len(words)) if words[i] == small.numel()), "dtypes"
        )
        rank, pointer = self._words(deep._cdata + sizes * _WORD, 2)
        _require(
            rank == deep.dim() and self._words(pointer, rank) == list(deep.shape), "long sizes"
        )
        self._layout.tensor_sizes = sizes * _WORD
        self._layout.tensor_dtype = (count + 1) * _WORD

    def _find_inputs(self, record: int, tensor: Any) -> None:
        words = self._words(record, _RECORD_WORDS)
        inputs = _only(
            (
                i
                for i in range(len(words) - 1)
                if words[i + 1] == 2 and self._words(words[i], 4)[::2] == [tensor._cdata] * 2
            ),
            "an operator's inputs",
        )
        self._layout.record_inputs = inputs * _WORD
        self._layout.tensor_tag = self._words(words[inputs], _ARGUMENT_WORDS)[1] & 0xFFFFFFFF

    def _find_list(self, record: int, first_item: Any) -> None:
        arguments = self._words(record + self._layout.record_inputs, 1)[0]
        holder, tag = self._words(arguments, _ARGUMENT_WORDS)
        words = self._words(holder, 6)
        items = _only(
            (
                i
                for i in range(len(words) - 1)
                if words[i + 1] - words[i] == 2 * _ARGUMENT_WORDS * _WORD
                and self._words(words[i], 1) == [first_item._cdata]
            ),
            "a list's items",
        )
        self._layout.list_tag = tag & 0xFFFFFFFF
        self._layout.list_items = items * _WORD

    def _find_plain_tags(self, record: int) -> None:
        layout = self._layout
        arguments = self._words(record + layout.record_inputs, 1)[0]
        _, _, holder, list_tag, _, boolean_tag = self._words(arguments, 3 * _ARGUMENT_WORDS)
        items = self._words(self._words(holder + layout.list_items, 1)[0], 3 * _ARGUMENT_WORDS)
        _require(
            list_tag & 0xFFFFFFFF == layout.list_tag and items[::2] == [3, 5, 7],
            "a list of integers",
        )
        layout.integer_tag = items[1] & 0xFFFFFFFF
        layout.boolean_tag = boolean_tag & 0xFFFFFFFF

    def _find_numbers(self, tensor: Any) -> None:
        """Calls a backward node directly: the autograd engine would start its device threads."""
        views: List[Any] = []

        def forward() -> None:
            views.append(tensor.view_as(tensor))

        def snapshot(record: int) -> List[int]:
            return self._words(record, _RECORD_WORDS)

        first, second = self._inspect(forward, snapshot), self._inspect(forward, snapshot)
        gradient = tensor.detach()
        backward = self._inspect(lambda: views[1].grad_fn(gradient), snapshot)

        sequence = self._layout.record_inputs // _WORD - 1
        _require(first[sequence] + 1 == second[sequence] == backward[sequence], "sequence numbers")
        identity = _only(
            (
                i
                for i in range(sequence + 3, _RECORD_WORDS)
                if 0 < first[i] < second[i] < backward[i] < first[i] + 1000
                and (first[i - 1], backward[i - 1]) == (0, self._thread)
            ),
            "range ids",
        )
        _require(first[_THREAD_OFFSET // _WORD] == self._thread, "thread numbers")
        self._layout.record_sequence = sequence * _WORD
        self._layout.record_id = identity * _WORD
        self._layout.record_forward_thread = (identity - 1) * _WORD
        self._layout.record_thread = _THREAD_OFFSET

    def _described(self, record: int, describe: Any = None) -> bytes:
        buffer = ctypes.create_string_buffer(256)
        size = (describe or self._describe)(
            ctypes.c_void_p(record),
            ctypes.byref(self._layout),
            buffer,
            ctypes.c_size_t(len(buffer)),
        )
        return buffer.raw[:size]
