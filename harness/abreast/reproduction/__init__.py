"""Scripts that show a regression with only its engine, for a bug report. Start at scripts.py."""
