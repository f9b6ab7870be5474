"""The impure shell around the loop: slices, signals, progress, callbacks and checkpoints."""
