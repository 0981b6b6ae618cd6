"""Reports, drawn from a result alone."""
