"""Ties each kernel to its launch, operator, module and step. docs/operators.md has the rules."""
