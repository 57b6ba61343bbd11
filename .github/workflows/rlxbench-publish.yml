# Deploys the dashboard to GitHub Pages, from the results that the rigs have shared. It needs no rig to be online.
# An open regression fails the run, and is published all the same.
name: rlxbench publish

on:
  workflow_run:
    workflows: [rlxbench nightly]
    types: [completed]
  # A rig that is offline keeps the nightly run from completing. By this time, the other rigs' jobs have ended.
  schedule:
    - cron: "47 6 * * *"
  workflow_dispatch:

permissions: {}

concurrency: rlxbench-publish

env:
  # What pip installs rlxbench from on a hosted runner: a git URL, or a path in this repository that starts with a dot.
  # Never give the bare name. rlxbench is not on PyPI, so that could fetch a stranger's package.
  RLXBENCH_SOURCE: "."

jobs:
  publish:
    # A pull request could give a workflow of its own the nightly run's name.
    if: vars.RLXBENCH_RIGS != '' && github.event.workflow_run.event != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      # Artifacts outlast a re-run, and actions/deploy-pages refuses a name that two of them have.
      ARTIFACT: github-pages-${{ github.run_attempt }}
    outputs:
      artifact: ${{ steps.upload.outcome == 'success' && env.ARTIFACT || '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }} # the newest commit, even in a re-run
          fetch-depth: 0
          submodules: recursive
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install rlxbench
        run: python -m pip install "${RLXBENCH_SOURCE:?Fill it in at the top of this workflow.}"
      - name: Install the project's dependencies
        working-directory: "."
        run: python -m rlxbench install
      - name: Write the dashboard
        working-directory: "."
        run: |
          python -m rlxbench sync --no-push
          python -m rlxbench publish
      - id: upload
        uses: actions/upload-pages-artifact@v5
        with:
          name: ${{ env.ARTIFACT }}
          path: "html" # html_dir in asv.conf.json, from the top of the repository
      - name: Look for regressions
        working-directory: "."
        run: python -m rlxbench regressions

  deploy:
    needs: publish
    if: ${{ !cancelled() && needs.publish.outputs.artifact != '' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: ${{ needs.publish.outputs.artifact }}
