"""Gating on microbenchmarks, which pytest-benchmark times."""
