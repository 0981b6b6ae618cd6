"""Twins: an architecture at a few small layers of seeded random weights, made with no download."""
