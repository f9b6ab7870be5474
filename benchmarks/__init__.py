"""Speed, memory and returns. Run `python -m benchmarks --help` from the repository's root."""
