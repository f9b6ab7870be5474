"""Checkpoints, config files and presets, and export."""
