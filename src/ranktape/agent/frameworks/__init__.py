"""An adapter for each framework, which records its steps and whatever else it can.

An adapter has `attach(module, recorder, level)`, and a line in registry.py. It is imported only
once the job has imported its framework. `level` is "phases" or "operators".
"""
