"""Lets the recorder read a thread's Python frames in place, after a self-test."""

import ctypes
import os
import struct
import sys
import types
from typing import List

from .recorder import Recorder
from .wrapping import raise_if_the_jobs

_WORD = 8
_REFERENCE_TAGS = 3  # from 3.14, in a frame's pointer to its code
# By minor version, the first six fields of FrameLayout in native/tensors/call_sites.h.
_LAYOUTS = {
    8: (24, -1, 32, 24, 104, 1),
    9: (24, -1, 32, 24, 104, 1),
    10: (24, -1, 32, 24, 96, 2),
    11: (56, 8, 32, 48, 56, 0),
    12: (56, 0, 0, 8, 56, 0),
    13: (72, -1, 0, 8, 56, 0),
}


def enable_lines(recorder: Recorder) -> bool:
    """False if this Python's frames are not as expected. Later versions try the newest layout."""
    layout = _LAYOUTS.get(min(sys.version_info[1], max(_LAYOUTS)))
    if not layout or set(sys.abiflags) & set("dt"):
        return False
    thread, indirect, code_field, previous = layout[:4]
    to_frame = [thread] if indirect < 0 else [thread, indirect]
    if _follow([*to_frame, code_field]) != id(_follow.__code__):
        return False
    if _follow([*to_frame, previous, code_field]) != id(enable_lines.__code__):
        return False
    code = (lambda: None).__code__  # its qualified name is not its name
    size = types.CodeType.__basicsize__
    words = struct.unpack(f"{size // _WORD}Q", ctypes.string_at(id(code), size // _WORD * _WORD))
    texts = code.co_filename, getattr(code, "co_qualname", code.co_name)
    names = [_WORD * words.index(id(text)) for text in texts]
    fields = (ctypes.c_int32 * 9)(*layout, size, *names)
    read_frames = recorder.function("tensors_read_frames", ctypes.c_int)
    if not read_frames(fields):
        return False
    current_line = recorder.function("tensors_line", ctypes.c_char_p)
    found, line = current_line() or b"", sys._getframe().f_lineno
    if found.startswith(b"enable_lines (") and found.endswith(b":%d)" % line):
        return True
    read_frames(None)
    return False


def _follow(offsets: List[int]) -> int:
    """From the thread's state, through a pipe, so that a bad address gives 0 and not a crash."""
    address: int = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    reading, writing = os.pipe()
    try:
        for offset in offsets:
            os.write(writing, (ctypes.c_char * _WORD).from_address(address + offset))
            address = int.from_bytes(os.read(reading, _WORD), sys.byteorder)
    except (OSError, ValueError, OverflowError) as error:
        raise_if_the_jobs(error)
        return 0
    finally:
        os.close(reading)
        os.close(writing)
    return address & ~_REFERENCE_TAGS
