"""Uses the simulated GPU through gpu_job.c, whose library is the program's first argument."""

import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
kept = []  # CUPTI's records point to the kernels' names


def act(script):
    words = script.encode().split()
    kept.append((ctypes.c_char_p * (len(words) + 1))(*words))
    library.act(kept[-1])
