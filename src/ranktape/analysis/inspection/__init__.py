"""Explains a stuck job from its ranks' stacks alone. docs/hangs.md gives the rules."""
