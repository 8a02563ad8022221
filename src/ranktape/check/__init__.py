"""Tries this machine, for `ranktape status` and `ranktape gpu-check`. Prints nothing."""
