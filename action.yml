name: autofix for PyTorch backward errors
description: >-
  Annotates the causes of "Trying to backward through the graph a second time",
  and puts the diff that repairs them in the job summary.
branding:
  icon: git-merge
  color: orange

inputs:
  paths:
    description: Scripts, notebooks or folders to check, one on each line.
    default: "."
  new-since:
    description: >-
      Report only the findings that this revision did not have. For a pull request, `HEAD^` is its
      base. A branch, a tag or a full commit id is fetched if the checkout lacks it.
    default: ""
  exit-zero:
    description: Whether the job passes when there are findings.
    default: "false"
  unsafe-fixes:
    description: Whether the diff also has the fixes that may change a working run's results.
    default: "false"
  python-version:
    description: The Python that parses the code, 3.11 or later. The job's own Python stays as it is.
    default: "3.13"

outputs:
  patch:
    description: The path of a file for `git apply`. It is empty if there is nothing to fix.
    value: ${{ steps.check.outputs.patch }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install autofix
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m pip install --quiet --no-warn-conflicts --target "$RUNNER_TEMP/autofix" "$GITHUB_ACTION_PATH"

    - id: check
      name: Check
      shell: bash
      # Inputs arrive as variables: pasted into the script, they would be run as shell code.
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PATHS: ${{ inputs.paths }}
        NEW_SINCE: ${{ inputs.new-since }}
        EXIT_ZERO: ${{ inputs.exit-zero }}
        UNSAFE_FIXES: ${{ inputs.unsafe-fixes }}
      run: |
        work=$(mktemp -d "$RUNNER_TEMP/autofix-run.XXXXXX")
        words=(apply --dry-run --format github --output "$work/annotations")
        if [[ $UNSAFE_FIXES == true ]]; then words+=(--unsafe-fixes); fi
        if [[ $EXIT_ZERO == true ]]; then words+=(--exit-zero); fi

        # actions/checkout fetches one commit. If this fails too, autofix says what to do.
        has() { git rev-parse --quiet --verify --end-of-options "$1^{commit}" > /dev/null; }
        fetch() {
          local depth=()
          if [[ $(git rev-parse --is-shallow-repository) == true ]]; then depth=("--depth=$1"); fi
          git fetch --quiet --no-tags --no-recurse-submodules "${depth[@]}" -- origin "$2"
        }
        if [[ -n $NEW_SINCE ]] && ! has "$NEW_SINCE"; then
          if [[ $NEW_SINCE =~ ^HEAD(\^1?|~([0-9]*))$ ]]; then
            fetch "$((10#${BASH_REMATCH[2]:-1} + 1))" "$(git rev-parse HEAD)" || true
          elif git check-ref-format "refs/$NEW_SINCE" && fetch 1 "${NEW_SINCE#origin/}"; then
            NEW_SINCE=$(git rev-parse FETCH_HEAD)
          fi
        fi
        if [[ -n $NEW_SINCE ]]; then words+=("--new-since=$NEW_SINCE"); fi

        words+=(--)
        while IFS= read -r path; do
          if [[ -n $path ]]; then words+=("$path"); fi
        done <<< "$PATHS"

        # -P keeps the repository's own modules from being imported.
        status=0
        touch "$work/annotations"
        PYTHONPATH="$RUNNER_TEMP/autofix" "$PYTHON" -P -m autofix_backward "${words[@]}" \
          > "$work/fix.patch" 2> "$work/log" || status=$?
        cat "$work/annotations" "$work/log"
        echo "patch=$work/fix.patch" >> "$GITHUB_OUTPUT"

        # The fence is longer than any in the text, and GitHub drops a summary over 1 MiB.
        block() {
          local fence='```'
          while grep -qF -- "$fence" "$2"; do fence+='`'; done
          printf '\n%s%s\n%s\n%s\n' "$fence" "$1" "$(head -c 450000 "$2")" "$fence"
        }
        {
          echo "## autofix"
          block text "$work/log"
          if [[ -s $work/fix.patch ]]; then block diff "$work/fix.patch"; fi
        } >> "$GITHUB_STEP_SUMMARY"
        exit "$status"
