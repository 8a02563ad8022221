"""What the readers of other profilers' files share. Such a file is a capture."""
