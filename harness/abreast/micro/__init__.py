"""Microbenchmarks: pytest-benchmark's files as results, and gating on them."""
