"""Splits each rank's time into its own work and its waits. Nothing here judges a rank."""
