"""`abreast history`: a folder of results as trends."""
