"""What the tests share: running ranktape, reading runs, and finding real programs."""
