"""Measuring: a plan goes in, and trials come out."""
