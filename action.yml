name: abreast
description: Is the pull request faster, and is it still right?
inputs:
  baseline:
    description: The target as it was. Default, with no candidate, the merge base.
    default: ""
  candidate:
    description: The target with the change. Default, with no baseline, the working tree.
    default: ""
  suite:
    description: A shipped suite's name, or a TOML file.
    default: gate
  args:
    description: More arguments for `abreast compare`, quoted as in a shell.
    default: ""
  name:
    description: Names the artifact and the comment, where a workflow has several.
    default: abreast
  comment-for-run:
    description: Measure nothing, and post the result of this workflow run. For workflow_run.
    default: ""
  cache:
    description: Whether GitHub's cache keeps packages, the default model, noise and the map. A lasting runner has its own.
    default: "true"
  token:
    description: Only the steps that fetch the artifact and post the comment get it.
    default: ${{ github.token }}
outputs:
  verdict:
    description: pass, regression, inconclusive or error.
    value: ${{ steps.compare.outputs.verdict }}
runs:
  using: composite
  steps:
    - id: key
      if: inputs.comment-for-run == '' && inputs.cache == 'true'
      shell: bash
      env:
        TERMS: ${{ inputs.baseline }} ${{ inputs.candidate }} ${{ inputs.suite }} ${{ inputs.args }}
      # It changes each week too, since a cache is never updated.
      run: |
        digest=$({ echo "$TERMS"; date +%G-%V; cat "$GITHUB_ACTION_PATH/pyproject.toml"; } | sha256sum)
        echo "digest=${digest:0:16}" >> "$GITHUB_OUTPUT"

    # Any fork can restore a cache, so it holds no model but the public default.
    - id: packages
      if: steps.key.outputs.digest != ''
      uses: actions/cache/restore@v4
      with:
        path: |
          ~/.cache/uv
          ~/.cache/huggingface/hub/models--HuggingFaceTB--SmolLM2-135M-Instruct
        key: abreast-${{ runner.os }}-${{ runner.arch }}-${{ steps.key.outputs.digest }}
        restore-keys: abreast-${{ runner.os }}-${{ runner.arch }}-

    # A key of its own for each run, since every comparison adds to the noise and to the map.
    - id: memory
      if: steps.key.outputs.digest != ''
      uses: actions/cache/restore@v4
      with:
        path: |
          ~/.cache/abreast/noise
          ~/.cache/abreast/reach
        key: abreast-noise-${{ inputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: abreast-noise-${{ inputs.name }}-

    - id: install
      shell: bash
      env:
        ONLY_COMMENT: ${{ inputs.comment-for-run }}
      run: |
        bin="$RUNNER_TEMP/abreast-env/bin"
        python3 -m venv "$RUNNER_TEMP/abreast-env"
        "$bin/pip" install --quiet "uv>=0.8"
        # Away from the checkout, whose project must not choose what is installed.
        install() { "$bin/uv" --quiet --directory="$RUNNER_TEMP" pip install --python="$bin/python" "$@" "$GITHUB_ACTION_PATH"; }
        if [ -n "$ONLY_COMMENT" ]; then
          printf '%s; sys_platform == "none"\n' torch transformers > "$RUNNER_TEMP/left-out.txt"
          install --override=left-out.txt
        else
          # The torch for this runner's device, unless PyTorch's own index is out of reach.
          install --compile-bytecode --torch-backend=auto || install --compile-bytecode
        fi

    - id: compare
      if: inputs.comment-for-run == ''
      shell: bash
      # Inputs go through variables, so that a branch's name cannot become a command.
      env:
        BASELINE: ${{ inputs.baseline }}
        CANDIDATE: ${{ inputs.candidate }}
        SUITE: ${{ inputs.suite }}
        ARGS: ${{ inputs.args }}
      run: |
        bin="$RUNNER_TEMP/abreast-env/bin" out="$RUNNER_TEMP/abreast" own="$RUNNER_TEMP/abreast-local" code=0
        rm -rf "$out" "$own"
        mapfile -d '' more < <("$bin/python" -I -c 'import os, shlex
        print(*(word + "\0" for word in shlex.split(os.environ["ARGS"])), sep="", end="")')
        "$bin/abreast" compare ${BASELINE:+"--baseline=$BASELINE"} ${CANDIDATE:+"--candidate=$CANDIDATE"} \
          "${more[@]}" --output "$own/result.json" -- "$SUITE" || code=$?
        verdict=error
        if [ -f "$own/result.json" ]; then
          "$bin/abreast" share "$own/result.json" "$out"
          "$bin/abreast" report "$out/result.json" >> "$GITHUB_STEP_SUMMARY"
          "$bin/abreast" report "$out/result.json" --format github
          verdict=$("$bin/abreast" report "$out/result.json" --format json |
            "$bin/python" -I -c 'import json, sys; print(json.load(sys.stdin)["verdict"])')
        fi
        printf 'code=%s\nverdict=%s\n' "$code" "$verdict" >> "$GITHUB_OUTPUT"

    # Saved here, since a cache's own last step is left out once the gate has failed the job.
    - if: steps.key.outputs.digest != '' && steps.packages.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: |
          ~/.cache/uv
          ~/.cache/huggingface/hub/models--HuggingFaceTB--SmolLM2-135M-Instruct
        key: ${{ steps.packages.outputs.cache-primary-key }}

    - if: steps.key.outputs.digest != ''
      uses: actions/cache/save@v4
      with:
        path: |
          ~/.cache/abreast/noise
          ~/.cache/abreast/reach
        key: ${{ steps.memory.outputs.cache-primary-key }}

    - if: inputs.comment-for-run == ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/abreast
        overwrite: true

    - if: inputs.comment-for-run != ''
      uses: actions/download-artifact@v4
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/abreast
        run-id: ${{ inputs.comment-for-run }}
        github-token: ${{ inputs.token }}

    # The pull request is named by GitHub's event, never by the artifact, which a fork wrote.
    - id: comment
      if: github.event_name == 'pull_request' || inputs.comment-for-run != ''
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        HEAD_SHA: ${{ github.event.workflow_run.head_sha || github.event.pull_request.head.sha }}
        NAME: ${{ inputs.name }}
      run: |
        if [ -f "$RUNNER_TEMP/abreast/result.json" ]; then
          "$RUNNER_TEMP/abreast-env/bin/abreast" comment "$RUNNER_TEMP/abreast/result.json" \
            --commit="$HEAD_SHA" --key="$NAME" || echo "::warning::The comment was not posted."
        fi

    - id: conclude
      if: inputs.comment-for-run == ''
      shell: bash
      env:
        CODE: ${{ steps.compare.outputs.code }}
      run: exit "$CODE"
