"""Activity from a DCGM host engine that is already running, for GPUs without GPM."""

import contextlib
import ctypes
import os
import time
from ctypes import byref, c_double, c_int, c_longlong, c_uint, c_ushort, c_void_p

from ranktape.record.metrics.gpus import Gpu, bare_uuid
from ranktape.record.metrics.probes import ACTIVITY, ACTIVITY_PERIOD_S, Probe, Readings

_LIBRARIES = ("libdcgm.so.4", "libdcgm.so.3", "libdcgm.so.2")
_UUID_FIELD = 54
_ACTIVITY_FIELDS = dict(zip((1002, 1003, 1004, 1005), ACTIVITY, strict=True))
_MAX_GPUS = 32
_EMPTY_GROUP = 1
_GPU_ENTITY = 1
_LIVE_DATA = 1
_CONNECT_TIMEOUT_MS = 1000
_KEEP_S = 10.0
_FRESH_US = 60_000_000  # dcgm-exporter samples every 30 s by default
_CODES = {
    -17: "gpu_no_permission",
    -29: "gpu_no_permission",
    -34: "gpu_counters_busy",
    -54: "gpu_counters_busy",
}


class DcgmError(Exception):
    def __init__(self, cause: str, result: int = 0) -> None:
        super().__init__(f"{cause}: DCGM error {result}" if result else cause)
        self.code = _CODES.get(result, "gpu_activity_unavailable")


class _Connection(ctypes.Structure):
    _fields_ = [(name, c_uint) for name in ("version", "persists", "timeout_ms", "is_socket")]


class _Content(ctypes.Union):
    _fields_ = (("number", c_double), ("text", ctypes.c_char * 4096))


class _Value(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        ("entity", c_uint * 2),
        ("field", c_ushort),
        ("type", c_ushort),
        ("status", c_int),
        ("unused", c_uint),
        ("time_us", c_longlong),
        ("content", _Content),
    )


def _version(structure: type[ctypes.Structure], number: int) -> int:
    return ctypes.sizeof(structure) | number << 24


def _load() -> ctypes.CDLL:
    for name in _LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise DcgmError("DCGM is not installed")


class Dcgm:
    """The engine drops this connection's watches when it closes, however the process ends."""

    def __init__(self) -> None:
        self._library = _load()
        self._handle = c_void_p()
        address = os.environ.get("RANKTAPE_DCGM") or "127.0.0.1"
        options = _Connection(_version(_Connection, 2), 0, _CONNECT_TIMEOUT_MS, address[0] == "/")
        self._call("dcgmInit")
        self._call("dcgmConnect_v2", os.fsencode(address), byref(options), byref(self._handle))
        ids, count = (c_uint * _MAX_GPUS)(), c_int()
        self._call("dcgmGetAllSupportedDevices", self._handle, ids, byref(count))
        self._ids: dict[str, int] = {}
        for id_ in ids[: count.value]:
            with contextlib.suppress(DcgmError):  # a lost GPU must not hide the others
                # The cache holds only watched fields, and the engine does not watch this one.
                for value in self._latest(id_, [_UUID_FIELD], _LIVE_DATA):
                    self._ids[bare_uuid(value.content.text.decode(errors="replace"))] = id_

    def _call(self, function: str, *arguments: object) -> None:
        if result := self._library[function](*arguments):
            raise DcgmError(function, result)

    def _latest(self, id_: int, fields: list[int], flags: int = 0) -> list[_Value]:
        """Leaves out the fields that have an error in place of a value."""
        gpu = (c_uint * 2)(_GPU_ENTITY, id_)
        numbers, values = (c_ushort * len(fields))(*fields), (_Value * len(fields))()
        self._call(
            "dcgmEntitiesGetLatestValues", self._handle, gpu, 1, numbers, len(fields), flags, values
        )
        return [value for value in values if not value.status]

    def probe(self, gpu: Gpu) -> Probe:
        if (id_ := self._ids.get(gpu.uuid)) is None:
            raise DcgmError("DCGM does not list this GPU")
        seen = dict.fromkeys(_ACTIVITY_FIELDS, time.time_ns() // 1000)

        def read() -> Readings:
            """A value that is not new, or is one of DCGM's huge blanks, is no sample."""
            readings = {}
            for value in self._latest(id_, list(seen)):
                if value.time_us > seen[value.field] and value.content.number < 2:
                    seen[value.field] = value.time_us
                    readings[_ACTIVITY_FIELDS[value.field]] = 100 * value.content.number
            return readings

        try:
            self._watch(id_)
        except DcgmError:
            # Another client's watch will do, but the cache also keeps values of ended ones.
            cached = self._latest(id_, list(seen))
            if all(value.time_us < seen[value.field] - _FRESH_US for value in cached):
                raise
        return Probe("SM, tensor-core and DRAM activity", read, ACTIVITY_PERIOD_S)

    def _watch(self, id_: int) -> None:
        name = f"ranktape-{os.urandom(6).hex()}".encode()
        group, fields = c_void_p(), c_void_p()
        numbers = (c_ushort * len(_ACTIVITY_FIELDS))(*_ACTIVITY_FIELDS)
        self._call("dcgmGroupCreate", self._handle, _EMPTY_GROUP, name, byref(group))
        self._call("dcgmGroupAddDevice", self._handle, group, id_)
        self._call("dcgmFieldGroupCreate", self._handle, len(numbers), numbers, name, byref(fields))
        period_us = c_longlong(int(1e6 * ACTIVITY_PERIOD_S))
        self._call("dcgmWatchFields", self._handle, group, fields, period_us, c_double(_KEEP_S), 0)
