"""The files that safetensors saves and loads for PyTorch."""

import sys
from typing import Any

from ..recorder import Recorder
from .pytorch.checkpoints import record_load, record_save


def attach(module: Any, recorder: Recorder, _level: str) -> None:
    torch = sys.modules["torch"]
    record_save(torch, recorder, module, "save_file", "safetensors.save_file")
    record_load(torch, recorder, module, "load_file", "safetensors.load_file")
