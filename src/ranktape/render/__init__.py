"""Shows results. Names from a trace are always treated as plain text."""
