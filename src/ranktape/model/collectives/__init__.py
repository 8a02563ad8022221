"""What needs all the ranks at once: matching their collectives, and fitting their clocks."""
