"""What names and shapes say about arithmetic: tensor cores, FLOPs and the peaks of GPUs."""
