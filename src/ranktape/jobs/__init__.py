"""Groups recorded processes into ranks, attempts and jobs."""
