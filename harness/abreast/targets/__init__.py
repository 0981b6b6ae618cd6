"""Targets: an engine, where it lives, and the worker process that runs it."""
