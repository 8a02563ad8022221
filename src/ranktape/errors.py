class RanktapeError(Exception):
    """A fault that the user can mend. Its message names the thing, the cause and what to do."""
