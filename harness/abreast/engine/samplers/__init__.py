"""From logits to tokens. `loop` is the specification, and `vectorized` gives the same results."""
