"""Models: their checkpoints, and their forward pass."""
