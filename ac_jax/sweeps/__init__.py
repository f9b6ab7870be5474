"""Grids, many runs at once, statistics and plots."""
