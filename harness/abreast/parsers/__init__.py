"""The text that an engine's tool and reasoning parsers are given: its formats, and the samples."""
