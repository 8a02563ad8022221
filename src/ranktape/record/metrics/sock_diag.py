"""The kernel's counters of TCP sockets, by netlink. No descriptor of the job's is touched."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

# See linux/inet_diag.h, and `tcp_info` in linux/tcp.h.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _ESTABLISHED, _INFO = 4, 20, 1, 2
_ONE, _DUMP = 0x1, 0x301
_CLONE_NEWNET = 0x40000000
_REQUEST = struct.Struct("=IHH8xBBBxI48s")
_MESSAGE, _ATTRIBUTE = struct.Struct("=IH10x"), struct.Struct("=HH")
_SOCKET = struct.Struct("=B3x48s16xI")  # its family, id and inode
_SOURCE, _TARGET = slice(4, 20), slice(20, 36)  # the addresses in an id, after both ports
_COUNTERS = struct.Struct("=100xI16xQ28xIQQQ")  # whole since Linux 4.10
_BUFFER_BYTES, _TIMEOUT_S = 1 << 15, 2


class Connection(NamedTuple):
    """The counters are running totals."""

    inode: int
    family: int
    id: bytes
    resent_segments: int
    acked_bytes: int
    segments: int
    delivery_rate: int  # no total: the kernel's latest estimate, in bytes a second
    busy_us: int  # with data on its way
    held_us: int  # the part of that in which the receiver had no room

    def has_port(self, port: int | None) -> bool:
        return port in struct.unpack_from("!HH", self.id)

    @property
    def addresses(self) -> tuple[str, str]:
        size = 4 if self.family == socket.AF_INET else 16
        source, target = (
            socket.inet_ntop(self.family, address[:size]).removeprefix("::ffff:")
            for address in (self.id[_SOURCE], self.id[_TARGET])
        )
        return source, target


def namespace_of(pid: int | str) -> str:
    return os.readlink(f"/proc/{pid}/ns/net")


def open_for(pid: int) -> socket.socket:
    """A netlink socket in that process's network namespace. Entering another one takes root."""

    def enter_and_open() -> socket.socket:
        if namespace_of(pid) != namespace_of("self"):
            with open(f"/proc/{pid}/ns/net", "rb") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)
        netlink.settimeout(_TIMEOUT_S)
        return netlink

    with ThreadPoolExecutor(1) as thread:  # only that thread changes its namespace
        return thread.submit(enter_and_open).result()


def connections(netlink: socket.socket, family: int) -> Iterator[Connection]:
    """The namespace's established connections to other addresses than their own.

    The kernel walks its whole table for that, however few there are.
    """
    netlink.send(_request(_DUMP, family, b""))
    while data := netlink.recv(_BUFFER_BYTES):
        start = 0
        while start < len(data):
            length, kind = _MESSAGE.unpack_from(data, start)
            body, start = start + _MESSAGE.size, start + length + -length % 4
            if kind != _BY_FAMILY:  # the end, or a refusal
                if code := -struct.unpack_from("=i", data, body)[0]:
                    raise OSError(code, os.strerror(code))
                return
            if found := _connection(data, body, start):
                yield found


def look_up(netlink: socket.socket, known: Sequence[Connection]) -> Iterator[Connection]:
    """Those that are still open, as they are now. The answers must fit the netlink's buffer."""
    netlink.send(b"".join(_request(_ONE, own.family, own.id) for own in known))
    for _ in known:
        data = netlink.recv(_BUFFER_BYTES)
        length, kind = _MESSAGE.unpack_from(data)
        if kind == _BY_FAMILY and (found := _connection(data, _MESSAGE.size, length)):
            yield found


def _request(flags: int, family: int, id_: bytes) -> bytes:
    wanted = socket.IPPROTO_TCP, 1 << (_INFO - 1), 1 << _ESTABLISHED
    return _REQUEST.pack(_REQUEST.size, _BY_FAMILY, flags, family, *wanted, id_)


def _connection(data: bytes, start: int, end: int) -> Connection | None:
    family, id_, inode = _SOCKET.unpack_from(data, start)
    start += _SOCKET.size
    while start < end and id_[_SOURCE] != id_[_TARGET]:
        length, kind = _ATTRIBUTE.unpack_from(data, start)
        if kind == _INFO and length >= _ATTRIBUTE.size + _COUNTERS.size:
            counters = _COUNTERS.unpack_from(data, start + _ATTRIBUTE.size)
            return Connection(inode, family, id_, *counters)
        start += max(length + -length % 4, _ATTRIBUTE.size)
    return None
