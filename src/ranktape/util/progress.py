class Progress:
    """Hears how far long work has come. This one ignores it; `present` has those that show it."""

    def begin(self, task: str, total_bytes: int) -> None:
        """Starts a task. A total of 0 means that its length is not known."""

    def advance(self, done_bytes: int) -> None:
        """Adds to the work done on the current task."""
