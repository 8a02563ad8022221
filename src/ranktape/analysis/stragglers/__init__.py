"""Which ranks hold the others up, why, and what that costs. docs/slow.md has the method."""
