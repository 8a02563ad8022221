"""What memory is used, how it grows, and who holds it."""
