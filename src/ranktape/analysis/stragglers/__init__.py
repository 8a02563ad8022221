"""Which ranks hold the others up, why, and what that costs. docs/verdict.md has the method."""
