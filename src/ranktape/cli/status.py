def list_gpus() -> int: return 0
