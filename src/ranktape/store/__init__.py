"""The tables, the run folder that holds them, and the `Run` that queries them."""
