"""Suites: what to measure, read from TOML and expanded into cases."""
