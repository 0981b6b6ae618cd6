"""Benchmarks for LLM inference engines. The modules are internal: see docs/results.md."""

__version__ = "0.1.0"
