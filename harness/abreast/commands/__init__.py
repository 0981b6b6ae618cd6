"""One function for each command, shared by the command line, the API and the pytest plug-in."""
