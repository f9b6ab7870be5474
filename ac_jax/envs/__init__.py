"""One small `Environment` protocol, an adapter for each suite, and the textbook's tasks."""
