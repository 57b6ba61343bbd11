# Measures a pull request against its merge base. rlxbench-comment.yml then posts the reports as one comment.
# A branch is measured on each rig in the variable RLXBENCH_RIGS, or on a hosted runner if that is unset.
# A fork is measured on a hosted runner. rlxbench-label.yml measures it on a rig.
#
# A fork can edit this file. Only the repository's settings for Actions can keep its code off a self-hosted runner.
name: rlxbench gate

on:
  pull_request:
    # With `labeled` here, any label would start a run that is skipped, and a required check would wait for ever.
    types: [opened, reopened, synchronize]

permissions: {}

concurrency:
  group: rlxbench-gate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # What pip installs rlxbench from on a hosted runner: a git URL, or a path in this repository that starts with a dot.
  # Never give the bare name. rlxbench is not on PyPI, so that could fetch a stranger's package.
  RLXBENCH_SOURCE: "."

jobs:
  gate:
    name: gate on ${{ matrix.rig }} # The comment finds the rigs by this name.
    strategy:
      fail-fast: false
      matrix:
        rig: >-
          ${{ fromJSON(
            (github.event.pull_request.head.repo.full_name == github.repository && vars.RLXBENCH_RIGS)
            || '["github-hosted"]'
          ) }}
    runs-on: >-
      ${{ matrix.rig == 'github-hosted' && 'ubuntu-latest' || fromJSON(format('["self-hosted", "{0}"]', matrix.rig)) }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: pull-request # On a rig, this keeps it apart from the nightly run's results.
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v7
        if: matrix.rig == 'github-hosted'
        with:
          python-version: "3.12"
      - name: Install rlxbench
        if: matrix.rig == 'github-hosted'
        working-directory: pull-request
        run: python -m pip install "${RLXBENCH_SOURCE:?Fill it in at the top of this workflow.}"
      - name: Install the project's dependencies
        if: matrix.rig == 'github-hosted'
        working-directory: "pull-request"
        run: python -m rlxbench install
      - name: Measure even if the shared machine is busy
        if: matrix.rig == 'github-hosted'
        run: echo "RLX_ALLOW_THROTTLE=1" >> "$GITHUB_ENV"
      - name: Measure
        working-directory: "pull-request"
        shell: bash # Naming it turns on pipefail, so that the gate's exit status is the step's.
        env:
          MACHINE: ${{ matrix.rig != 'rlxbench' && matrix.rig || '' }} # If it is empty, the rig gives its own name.
          OPTIONS: ${{ matrix.rig == 'github-hosted' && '--own-dependencies' || '' }} # A changed pin is installed for each side.
          REPORT: ${{ runner.temp }}/${{ matrix.rig }}.md
        run: |
          base=$(git merge-base "refs/remotes/origin/$GITHUB_BASE_REF" HEAD)
          python -m rlxbench gate "$base" HEAD ${MACHINE:+--machine "$MACHINE"} $OPTIONS --markdown |
            tee "$REPORT" "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: rlxbench-${{ matrix.rig }}
          path: ${{ runner.temp }}/${{ matrix.rig }}.md
          overwrite: true # A job that is run again replaces its report.
