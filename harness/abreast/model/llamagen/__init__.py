"""LlamaGen's checkpoints, turned into a model folder that every engine loads."""
