"""Pure functions from records to the figures of a summary."""
