name: shinpan
description: Run and judge a suite, and gate the change on a decision that holds up.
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
  against:
    description: >-
      The commit that a suite's one system is compared with. It is fetched if the clone lacks it.
      A suite with several systems, or with recorded outputs, does not use it.
    default: ${{ github.event.pull_request.base.sha }}
  python:
    description: >-
      The project's own Python, such as `python` or `.venv/bin/python`, for `python` systems.
      Nothing is installed into it. If it has shinpan already, that one runs.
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
    description: >-
      The name of the artifact that holds the reports. Empty uploads nothing.
      A context of your own is added to the default name.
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
        PROJECT_PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        if [ -n "$PROJECT_PYTHON" ] && "$PROJECT_PYTHON" -I -m shinpan --version 2> /dev/null; then
          echo "python=$PROJECT_PYTHON" >> "$GITHUB_OUTPUT"
          exit
        fi
        "$PYTHON" -m venv "$RUNNER_TEMP/shinpan-venv"
        "$RUNNER_TEMP/shinpan-venv/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        echo "python=$RUNNER_TEMP/shinpan-venv/bin/python" >> "$GITHUB_OUTPUT"

    # A suite that needs the commit says so itself if this fails.
    - id: base
      shell: bash
      env:
        AGAINST: ${{ inputs.against }}
      run: |
        if [ -z "$AGAINST" ]; then exit; fi
        commit() { git rev-parse --verify --quiet --end-of-options "$1^{commit}" 2> /dev/null; }
        depth=()
        if [ "$(git rev-parse --is-shallow-repository 2> /dev/null)" = true ]; then depth=(--depth=1); fi
        found="$(commit "$AGAINST" ||
          { git fetch --quiet --no-tags "${depth[@]}" -- origin "$AGAINST" && commit FETCH_HEAD; } || true)"
        echo "commit=${found:-$AGAINST}" >> "$GITHUB_OUTPUT"

    - uses: actions/cache/restore@v6
      continue-on-error: true
      with:
        path: ${{ runner.temp }}/shinpan-store
        key: shinpan-${{ inputs.context }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shinpan-${{ inputs.context }}-

    - id: judge
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        ARGUMENTS: ${{ inputs.arguments }}
        PYTHON: ${{ steps.install.outputs.python }}
        SHINPAN_PYTHON: ${{ inputs.python }}
        BASE: ${{ steps.base.outputs.commit }}
      run: |
        reports="$(mktemp -d "$RUNNER_TEMP/shinpan-report.XXXXXX")"
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        read -ra arguments <<< "$ARGUMENTS"
        # The output quotes cases and judges, whose text must not be taken for workflow commands.
        pause="$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
        echo "::stop-commands::$pause"
        code=0
        "$PYTHON" -P -m shinpan run --out "$reports" --store "$RUNNER_TEMP/shinpan-store" \
          --default-against "$BASE" "${arguments[@]}" -- "$SUITE" 2>&1 || code=$?
        echo "::$pause::"
        echo "code=$code" >> "$GITHUB_OUTPUT"

    # Saved even when the gate fails or the job is cancelled, so that no call is paid for twice.
    - if: always()
      uses: actions/cache/save@v6
      continue-on-error: true
      with:
        path: ${{ runner.temp }}/shinpan-store
        key: shinpan-${{ inputs.context }}-${{ github.run_id }}-${{ github.run_attempt }}

    # Two uploads of one workflow may not share a name.
    - id: artifact
      shell: bash
      env:
        ARTIFACT: ${{ inputs.artifact }}
        CONTEXT: ${{ inputs.context }}
      run: |
        if [ "$ARTIFACT" = shinpan-report ] && [ "$CONTEXT" != shinpan ]; then
          ARTIFACT="$ARTIFACT-$(printf %s "$CONTEXT" | tr '":<>|*?\\/\r\n' _)"
        fi
        echo "name=$ARTIFACT" >> "$GITHUB_OUTPUT"

    - if: inputs.artifact != ''
      uses: actions/upload-artifact@v7
      continue-on-error: true
      with:
        name: ${{ steps.artifact.outputs.name }}
        path: ${{ steps.judge.outputs.reports }}
        if-no-files-found: ignore

    - id: publish
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        PYTHON: ${{ steps.install.outputs.python }}
        REPORTS: ${{ steps.judge.outputs.reports }}
        CONTEXT: ${{ inputs.context }}
        COMMENT: ${{ inputs.comment }}
      run: |
        comment=--no-comment
        if [ "$COMMENT" = true ]; then comment=--comment; fi
        "$PYTHON" -P -m shinpan github "$REPORTS" --context "$CONTEXT" "$comment"

    - id: gate
      shell: bash
      env:
        CODE: ${{ steps.judge.outputs.code }}
      run: exit "$CODE"
