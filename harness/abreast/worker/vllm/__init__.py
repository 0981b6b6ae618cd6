"""The parts of the vLLM adapter. tests/worker/vllm_names.py lists what they rely on in vLLM."""
