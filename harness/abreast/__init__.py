"""Benchmarks for LLM inference engines. All but `abreast.api` is internal."""

__version__ = "0.1.0"
