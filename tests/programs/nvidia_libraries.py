"""Calls NVIDIA's real libraries. With no GPU each call fails, but only after it has told NVTX."""

import ctypes
import sys
from ctypes import byref, c_size_t, c_void_p

FLOAT32, SUM = 7, 0


def nccl(path):
    library = ctypes.CDLL(path)
    # NCCL reads a communicator's id before it finds that this is no communicator.
    first, second = (ctypes.create_string_buffer(byte * (1 << 23)) for byte in (b"\x11", b"\xee"))
    library.ncclAllReduce(None, None, c_size_t(256), FLOAT32, SUM, first, None)
    library.ncclAllGather(None, None, c_size_t(16), FLOAT32, second, None)
    library.ncclReduceScatter(None, None, c_size_t(8), FLOAT32, SUM, first, None)
    library.ncclBroadcast(None, None, c_size_t(4), FLOAT32, 1, first, None)
    library.ncclGroupStart()
    for peer in (2, 3, 2):
        library.ncclSend(None, c_size_t(1), FLOAT32, peer, first, None)
    library.ncclRecv(None, c_size_t(2), FLOAT32, 2, first, None)
    library.ncclGroupEnd()


def mathematics(cublas_path, cudnn_path):
    handle = c_void_p()
    cublas = ctypes.CDLL(cublas_path)
    cublas.cublasCreate_v2(byref(handle))
    cublas.cublasSgemm_v2(None, 0, 0, 1, 1, 1, None, None, 1, None, 1, None, None, 1)
    ctypes.CDLL(cudnn_path).cudnnConvolutionForward(*[None] * 13)


globals()[sys.argv[1]](*sys.argv[2:])
