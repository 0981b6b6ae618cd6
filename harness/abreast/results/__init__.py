"""The result file: its format, its summary and its storage."""
