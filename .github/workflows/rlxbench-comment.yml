# Posts the gate's reports as one comment on the pull request.
# GitHub takes this file from the default branch. Its token can write, so it must never run a pull request's code.
name: rlxbench comment

on:
  workflow_run:
    workflows: [rlxbench gate, rlxbench label]
    types: [requested, in_progress, completed] # A run that is run again sends no `requested`.

permissions: {}

env:
  # What pip installs rlxbench from on a hosted runner: a git URL, or a path in this repository that starts with a dot.
  # Never give the bare name. rlxbench is not on PyPI, so that could fetch a stranger's package.
  RLXBENCH_SOURCE: "."

jobs:
  comment:
    # This job starts when the gate has ended. A rig that is offline keeps the gate from ending, though.
    # With several rigs, it therefore also starts with the gate, waits, and posts the reports that have come.
    # Each job cancels the last one for the same run, so nothing waits once the gate has ended.
    if: >-
      github.event.workflow_run.event == 'pull_request' && (
        contains(fromJSON('["success", "failure", "cancelled", "timed_out"]'), github.event.workflow_run.conclusion)
        || (contains(vars.RLXBENCH_RIGS, ',')
          && github.event.workflow_run.head_repository.full_name == github.repository)
      )
    concurrency:
      group: rlxbench-comment-${{ github.event.workflow_run.id }}
      cancel-in-progress: true
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - name: Wait for the rigs that are online
        if: github.event.action != 'completed'
        run: sleep 900 # three times the gate's default budget
      - uses: actions/checkout@v7 # With no `ref`, this is the default branch.
        if: startsWith(env.RLXBENCH_SOURCE, '.')
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install rlxbench
        run: python -m pip install "${RLXBENCH_SOURCE:?Fill it in at the top of this workflow.}"
      # A fork may have written the reports, so they are kept apart from anything that is run.
      - uses: actions/download-artifact@v8
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: rlxbench-*
          path: ${{ runner.temp }}/reports
      - run: python -m rlxbench comment "$RUNNER_TEMP/reports"
        env:
          GITHUB_TOKEN: ${{ github.token }}
