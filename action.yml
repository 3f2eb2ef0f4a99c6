name: shinpan
description: Judge a suite, and gate the change on a decision that holds up.
branding:
  icon: check-square
  color: blue

inputs:
  suite:
    description: The suite file.
    required: true
  arguments:
    description: Further arguments for `shinpan run`, separated by spaces, such as `--repeat 3`.
    default: ""
  extras:
    description: Extras to install, such as `aws` or `local`.
    default: ""
  context:
    description: The name of the commit status. Give each suite of a repository its own.
    default: shinpan
  comment:
    description: Keep one pull-request comment up to date.
    default: "true"
  artifact:
    description: The name of the artifact that holds the reports. Empty uploads nothing.
    default: shinpan-report
  token:
    description: The token for the status and the comment.
    default: ${{ github.token }}

outputs:
  decision:
    description: pass, fail, inconclusive or invalid; none where no gate applies.
    value: ${{ steps.publish.outputs.decision }}
  reports:
    description: The folder that holds the reports.
    value: ${{ steps.judge.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/shinpan-venv"
        "$RUNNER_TEMP/shinpan-venv/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    - uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/shinpan-store
        key: shinpan-${{ inputs.context }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shinpan-${{ inputs.context }}-

    - id: judge
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        reports="$(mktemp -d "$RUNNER_TEMP/shinpan-report.XXXXXX")"
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        read -ra arguments <<< "$ARGUMENTS"
        # The output quotes cases and judges, whose text must not be taken for workflow commands.
        pause="$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
        echo "::stop-commands::$pause"
        code=0
        "$RUNNER_TEMP/shinpan-venv/bin/shinpan" run --out "$reports" --store "$RUNNER_TEMP/shinpan-store" \
          "${arguments[@]}" -- "$SUITE" 2>&1 || code=$?
        echo "::$pause::"
        echo "code=$code" >> "$GITHUB_OUTPUT"

    # Saved even when the gate fails or the job is cancelled, so that no call is paid for twice.
    - if: always()
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/shinpan-store
        key: shinpan-${{ inputs.context }}-${{ github.run_id }}-${{ github.run_attempt }}

    - if: inputs.artifact != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.judge.outputs.reports }}
        if-no-files-found: ignore

    - id: publish
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        REPORTS: ${{ steps.judge.outputs.reports }}
        CONTEXT: ${{ inputs.context }}
        COMMENT: ${{ inputs.comment }}
      run: |
        comment=--no-comment
        if [ "$COMMENT" = true ]; then comment=--comment; fi
        "$RUNNER_TEMP/shinpan-venv/bin/shinpan" github "$REPORTS" --context "$CONTEXT" "$comment"

    - id: gate
      shell: bash
      env:
        CODE: ${{ steps.judge.outputs.code }}
      run: exit "$CODE"
