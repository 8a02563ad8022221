"""Reads XPlane, the format of the profilers of TensorFlow and JAX."""
