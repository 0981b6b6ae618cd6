# .github/workflows/comment.yml: posts the verdict on pull requests from forks.
# It checks nothing out, and reads the artifact only as data.
name: comment
on:
  workflow_run:
    workflows: [gate]
    types: [completed]
permissions:
  actions: read
  pull-requests: write
jobs:
  comment:
    if: >-
      github.event.workflow_run.conclusion != 'cancelled' &&
      github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/abreast@main
        with:
          comment-for-run: ${{ github.event.workflow_run.id }}
