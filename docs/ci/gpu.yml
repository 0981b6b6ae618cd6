# .github/workflows/gate.yml, in a clone of vLLM, on a runner of your own that has a GPU.
name: gate
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    # This runner lasts, so no fork's code may run on it.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu] # register one runner for each GPU, so that no two jobs share one
    timeout-minutes: 240 # a first build of the kernels can take hours
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for the merge base, and for the tag of the binaries
          persist-credentials: false
      - uses: OWNER/abreast@main # your copy of this repository, best pinned to a commit
        with:
          baseline: vllm@git:origin/${{ github.base_ref }}...
          candidate: vllm@git:.
          cache: "false" # packages, models and builds stay on the runner's disk
          args: >-
            --budget 10m
            --build 'VLLM_VERSION_OVERRIDE=0.0.0 uv pip install --no-deps --editable .'
