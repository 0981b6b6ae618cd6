"""Pure functions from records to a summary. No other package decides a verdict."""
