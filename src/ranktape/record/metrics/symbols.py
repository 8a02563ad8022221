"""Names the addresses in another process, from its mappings and their ELF symbol tables."""

import bisect
import contextlib
import mmap
import os
import struct
import time
from array import array
from pathlib import Path

_HEADER = struct.Struct("<4sB27xQQ6xHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ")
_SECTION = struct.Struct("<4xI16xQQI")
_SYMBOL = struct.Struct("<IBxHQQ")
_LOADED, _FULL_TABLE, _DYNAMIC_TABLE = 1, 2, 11
_FUNCTIONS = (2, 10)
_REREAD_S = 0.5


class _Elf:
    """The functions of a 64-bit ELF file. Any other file has none."""

    def __init__(self, path: str) -> None:
        self._segments: list[tuple[int, int, int]] = []
        self._starts, self._sizes, self._names = array("Q"), array("Q"), array("Q")
        self._text = b""
        with (
            contextlib.suppress(OSError, ValueError, IndexError, struct.error),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
        ):
            self._read(data)

    def _read(self, data: mmap.mmap) -> None:
        magic, width, segments_at, sections_at, segment_size, segments, section_size, count = (
            _HEADER.unpack_from(data)
        )
        if (magic, width) != (b"\x7fELF", 2):
            return
        for index in range(segments):
            kind, offset, address, size = _SEGMENT.unpack_from(
                data, segments_at + index * segment_size
            )
            if kind == _LOADED:
                self._segments.append((offset, size, address))
        sections = [
            _SECTION.unpack_from(data, sections_at + index * section_size) for index in range(count)
        ]
        _, offset, size, link = min(
            section for section in sections if section[0] in (_FULL_TABLE, _DYNAMIC_TABLE)
        )
        self._text = data[sections[link][1] : sections[link][1] + sections[link][2]]
        functions = sorted(
            (start, length, name)
            for name, kind, section, start, length in _SYMBOL.iter_unpack(
                data[offset : offset + size]
            )
            if section and length and kind & 0xF in _FUNCTIONS
        )
        for column, values in zip(
            (self._starts, self._sizes, self._names), zip(*functions, strict=True), strict=False
        ):
            column.extend(values)

    def function_at(self, offset: int) -> str | None:
        for start, size, loaded_at in self._segments:
            if start <= offset < start + size:
                address = offset - start + loaded_at
                index = bisect.bisect_right(self._starts, address) - 1
                if index >= 0 and address < self._starts[index] + self._sizes[index]:
                    at = self._names[index]
                    return self._text[at : self._text.find(b"\0", at)].decode(errors="replace")
        return None


class Symbols:
    """A process's symbols. An unnamed function is called after its file: `[libcuda.so.1]`."""

    def __init__(self, pid: int, files: dict[str, _Elf]) -> None:
        self._pid, self._files = pid, files
        self._mappings: list[tuple[int, int, int, str]] = []
        self._read_at = 0.0
        self._known: dict[int, str | None] = {}

    def _read_mappings(self) -> None:
        self._read_at = time.monotonic()
        with contextlib.suppress(OSError):
            lines = (
                os.fsdecode(it).split(maxsplit=5)
                for it in Path(f"/proc/{self._pid}/maps").read_bytes().splitlines()
            )
            mappings = [
                (*(int(end, 16) for end in span.split("-")), int(offset, 16), "".join(path))
                for span, permissions, offset, _, _, *path in lines
                if "x" in permissions
            ]
            if mappings and mappings != self._mappings:  # a process that has ended shows none
                self._mappings, self._known = mappings, {}  # type: ignore[assignment]

    def refresh(self) -> None:
        """Libraries are loaded, and programs replaced, as the job runs."""
        if time.monotonic() > self._read_at + _REREAD_S:
            self._read_mappings()

    def name_of(self, address: int) -> str | None:
        """The function at `address`. None outside all code, as when frame pointers are lost."""
        if address not in self._known:
            self._known[address] = self._look_up(address)
        return self._known[address]

    def _look_up(self, address: int) -> str | None:
        index = bisect.bisect_right(self._mappings, address, key=lambda it: it[0]) - 1
        if index < 0 or address >= self._mappings[index][1]:
            return None
        start, _, offset, path = self._mappings[index]
        if not path.startswith("/"):
            return path or "[generated code]"
        if path not in self._files:
            seen_by_job = f"/proc/{self._pid}/root{path}"
            self._files[path] = _Elf(seen_by_job if os.path.exists(seen_by_job) else path)
        return (
            self._files[path].function_at(address - start + offset) or f"[{os.path.basename(path)}]"
        )
