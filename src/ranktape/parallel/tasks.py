"""What every pool of workers shares."""

from typing import TypeVar

Task = TypeVar("Task")


class OutOfReach(Exception):
    """A task cannot be done where it was sent. The message completes "Done here, since ..."."""
