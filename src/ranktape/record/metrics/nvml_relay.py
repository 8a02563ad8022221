"""NVML in another container, through native/pod/nvml_relay.c.

A sidecar that asked the container runtime for GPUs could be refused, and its job would not start.
"""

import contextlib
import ctypes
import socket
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import pynvml

_ARGUMENTS = 4
_CALL, _STATUS = struct.Struct(f"=64s{2 * _ARGUMENTS}Q"), struct.Struct("=i")


class RelayLost(Exception):
    """The job's container has ended, or starts again."""


class RelayedNvml:
    """Stands in pynvml for the library."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket: socket.socket | None = None
        pynvml.nvmlLib = self

    def connect(self) -> bool:
        self._socket = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            self._socket.connect(self._path)
            return True
        self._socket.close()
        return False

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name == "nvmlErrorString":  # it returns an address, and pynvml has the usual texts
            raise AttributeError(name)
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> int:
        assert self._socket
        words, buffers = [0] * (2 * _ARGUMENTS), []
        for number, argument in enumerate(arguments):
            if isinstance(argument, ctypes.Array) or hasattr(argument, "_obj"):  # byref's
                buffers.append(getattr(argument, "_obj", argument))
                words[2 * number + 1] = ctypes.sizeof(buffers[-1])
            elif isinstance(argument, int):
                words[2 * number] = argument
            else:  # a number, or a handle that only NVML looks into
                words[2 * number] = int.from_bytes(bytes(argument), "little")
        try:
            self._socket.sendall(
                b"".join([_CALL.pack(name.encode(), *words), *map(bytes, buffers)])
            )
            [status] = _STATUS.unpack(self._receive(_STATUS.size))
            for buffer in buffers:
                data = self._receive(ctypes.sizeof(buffer))
                ctypes.memmove(ctypes.addressof(buffer), data, len(data))
        except OSError:
            self._socket.close()
            raise RelayLost from None
        return int(status)

    def _receive(self, size: int) -> bytes:
        assert self._socket
        if len(data := self._socket.recv(size, socket.MSG_WAITALL)) < size:
            raise ConnectionResetError
        return data
