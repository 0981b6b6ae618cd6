# .github/workflows/gate.yml
name: gate
on: pull_request # never pull_request_target: this runs the pull request's code
permissions:
  contents: read
  pull-requests: write # GitHub makes it read-only for forks; see comment.yml
concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for the merge base, and for the tag of the binaries
          persist-credentials: false
      - uses: OWNER/abreast@main # your copy of this repository, best pinned to a commit
        with:
          baseline: vllm@git:origin/${{ github.base_ref }}...
          candidate: vllm@git:.
          args: --budget 10m
