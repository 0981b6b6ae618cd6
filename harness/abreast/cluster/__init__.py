"""`--ray ADDRESS`: work that is spread over the nodes of a cluster."""
