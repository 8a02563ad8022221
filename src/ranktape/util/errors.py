class RanktapeError(Exception):
    """A fault that the user can mend. Its message names the thing, the cause and what to do."""


class RanktapeWarning(UserWarning):
    """Events of an opened run are dropped, damaged or unfinished, or may be of several jobs."""


class NoSuchRange(RanktapeError):
    """The range that was to mark the steps is in no rank."""
