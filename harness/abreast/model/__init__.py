"""Models as the harness sees them: a folder, a context length and a tokenizer."""
