"""What every command that writes a result shares: its terms, and its files from start to end."""
