"""Comparisons whose right answer is known, and counting how often the gate gives it."""
