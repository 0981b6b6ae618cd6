# .buildkite/pipeline.yml, in a clone of vLLM. Each $$ is left for the agent to expand.
steps:
  - label: Is it faster, and is it still right?
    if: build.pull_request.id != null && !build.pull_request.repository.fork
    agents:
      queue: gpu
    concurrency: 1 # one job at a time on the GPU
    concurrency_group: abreast/gpu
    timeout_in_minutes: 240
    soft_fail:
      - exit_status: 4 # inconclusive
    artifact_paths: gate/**/*
    command: |
      git fetch --tags origin "$$BUILDKITE_PULL_REQUEST_BASE_BRANCH"
      python3 -m venv .abreast
      .abreast/bin/pip install --quiet "git+$$ABREAST_REPOSITORY" # the URL of your copy
      . .abreast/bin/activate
      code=0
      abreast compare --baseline "vllm@git:origin/$$BUILDKITE_PULL_REQUEST_BASE_BRANCH..." \
        --candidate vllm@git:. --budget 10m --output local/result.json \
        --build 'VLLM_VERSION_OVERRIDE=0.0.0 uv pip install --no-deps --editable .' || code=$$?
      abreast share local/result.json gate # without any private prompt
      abreast report gate/result.json | buildkite-agent annotate --context abreast
      exit $$code
