"""Guesses at a sequence's next tokens. No torch here, so that other engines can use them too."""
