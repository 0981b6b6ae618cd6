"""The harness's side of LlamaGen: checkpoints, class labels as requests, and pictures."""
