"""All that is settled, and can be refused, before an engine starts."""
