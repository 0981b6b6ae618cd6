"""Other tools' files as results."""
