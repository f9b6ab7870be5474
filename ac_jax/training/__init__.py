"""`Config`, the one loop that every method shares, metrics, evaluation and placement on devices."""
