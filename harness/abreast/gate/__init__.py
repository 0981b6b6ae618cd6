"""The gate: is the candidate slower than the baseline, or wrong? Start reading at flow.py."""
