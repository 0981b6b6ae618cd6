"""Other tools' figures as results: those of `vllm bench` and of pytest-benchmark."""
