"""The built-in engine: a small reference in plain PyTorch. Start reading at core.py."""
