"""Ties each kernel to its launch, operator, module and step. docs/bottleneck.md has the rules."""
