"""The private values that a user gives, and which values are known to be harmless."""
