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
      A pull request's base stands for the commit that the checkout was really built on.
      A suite with several systems, or with recorded outputs, does not use it.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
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
    description: The token for the status and the comment, and for fetching the base if the checkout kept none.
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

    # This step never fails, since only some suites need the commit. They are refused if it is not found.
    - id: base
      shell: bash
      env:
        AGAINST: ${{ inputs.against }}
        SUITE: ${{ inputs.suite }}
        TOKEN: ${{ inputs.token }}
        PULL_BASE: ${{ github.event.pull_request.base.sha }}
        PULL_BRANCH: ${{ github.event.pull_request.base.ref }}
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
        GIT_TERMINAL_PROMPT: "0"
      run: |
        workspace="$(pwd -P)"
        cd -- "$(dirname -- "$SUITE")" 2> /dev/null || true
        # In a container the checkout belongs to another user, and git refuses to read it.
        if ! git rev-parse --git-dir > /dev/null 2>&1; then
          root="$(pwd -P)"
          while [[ "$root" == "$workspace"/* && ! -e "$root/.git" ]]; do root="${root%/*}"; done
          if [ -e "$root/.git" ]; then git config --global --add safe.directory "$root" || true; fi
        fi
        if [ -z "$AGAINST" ]; then exit; fi

        # After `persist-credentials: false`, only this step's git is given the token.
        credentials=
        if ! git ls-remote origin HEAD > /dev/null 2>&1; then
          credentials="$(printf 'x-access-token:%s' "$TOKEN" | base64 | tr -d '\n')"
          count="${GIT_CONFIG_COUNT:-0}"
          for value in "" "AUTHORIZATION: basic $credentials"; do  # the empty one drops any earlier header
            export "GIT_CONFIG_KEY_$count=http.$GITHUB_SERVER_URL/.extraheader" "GIT_CONFIG_VALUE_$count=$value"
            export GIT_CONFIG_COUNT=$((++count))
          done
        fi

        commit() { git rev-parse --verify --quiet --end-of-options "$1^{commit}" 2> /dev/null; }
        if_shallow() { if [ "$(git rev-parse --is-shallow-repository 2> /dev/null)" = true ]; then echo "$1"; fi; }
        fetch() { git fetch --quiet --no-tags --no-recurse-submodules ${2:+"$2"} -- origin "$1" && commit FETCH_HEAD; }
        # The event's base.sha does not follow the branch, so it may lack others' commits that the checkout has.
        built_on() {
          read -r first second <<< "$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | tr '\n' ' ')"
          if [ "$second" = "$PULL_HEAD" ]; then echo "$first"; return; fi
          tip="$(fetch "refs/heads/$PULL_BRANCH" "$(if_shallow --unshallow)")" || return
          git merge-base --is-ancestor "$PULL_HEAD" HEAD || return
          if git merge-base --is-ancestor "$PULL_HEAD" "$tip"; then tip="$PULL_BASE"; fi  # merged since
          git merge-base HEAD "$tip"
        }
        if [ "$AGAINST" = "$PULL_BASE" ] && ! AGAINST="$(built_on)"; then
          echo "::warning::The commit that this checkout was built on was not found. Check out the pull request, give the token \`contents: read\`, or set \`against\`."
          echo "commit=the-pull-requests-base" >> "$GITHUB_OUTPUT"
          exit
        fi
        found="$(commit "$AGAINST" || fetch "${AGAINST#origin/}" "$(if_shallow --depth=1)" || true)"
        echo "commit=${found:-$AGAINST}" >> "$GITHUB_OUTPUT"

        # A partial clone fetches files on demand, which the next step could not do.
        if [ -n "$found" ] && [ -n "$credentials" ]; then
          absent="$(git rev-list --objects --no-walk --missing=print "$found" | sed -n 's/^?//p')" || true
          if [ -n "$absent" ]; then
            git -c fetch.negotiationAlgorithm=noop fetch --quiet --no-tags --no-recurse-submodules \
              --no-write-fetch-head --stdin origin <<< "$absent" || true
          fi
        fi

    # A key is restored by its start, so no context's start may be another's. A comma is not allowed.
    - id: cache
      shell: bash
      env:
        CONTEXT: ${{ inputs.context }}
      run: echo "start=shinpan:$(printf %s "$CONTEXT" | sed 's/%/%25/g; s/:/%3A/g; s/,/%2C/g'):" >> "$GITHUB_OUTPUT"

    - uses: actions/cache/restore@v6
      continue-on-error: true
      with:
        path: ${{ runner.temp }}/shinpan-store
        key: ${{ steps.cache.outputs.start }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.cache.outputs.start }}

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
        key: ${{ steps.cache.outputs.start }}${{ github.run_id }}-${{ github.run_attempt }}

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
