"""Memory: who holds it, whether it grows, and why it ran out."""
