# .gitlab-ci.yml: the merge request shows each metric and check as a test.
gate:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
  script:
    - pip install "git+$ABREAST_REPOSITORY" # a CI variable: the URL of your copy
    - >-
      abreast compare --baseline "vllm@git:$CI_MERGE_REQUEST_DIFF_BASE_SHA" --candidate vllm@git:.
      --budget 10m --output local/result.json
  after_script:
    - abreast share local/result.json gate # without any private prompt
  allow_failure:
    exit_codes: 4 # inconclusive
  artifacts:
    when: always
    expose_as: abreast
    paths: [gate/]
    reports:
      junit: gate/result.xml
