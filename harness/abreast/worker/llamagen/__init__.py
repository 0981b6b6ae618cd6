"""LlamaGen in plain PyTorch: the baseline's and the reference's model, and the VQ decoder."""
