import contextlib

from triton._C.libproton import proton as libproton

scope = contextlib.nullcontext


def start(name, *, backend):
    return libproton.start(name, "shadow", "tree", backend, "")


def finalize():
    libproton.finalize_all("")
