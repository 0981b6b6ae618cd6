"""Checks on what engines generated."""
