# Runs the matrix in repro.yaml every night, and on demand, with a runner for each of its legs.
name: repro

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      test:
        description: A test's id (default, the matrix's tests or the whole suite)
      attempts:
        description: Attempts for each row

permissions:
  contents: read

# Each run adds to the history that the last one left.
concurrency:
  group: repro

defaults:
  run:
    shell: bash

env:
  # What pip installs repro from. The repository's variable REPRO_SOURCE takes its place.
  REPRO_SOURCE: ${{ vars.REPRO_SOURCE || '' }}
  # Inputs reach the scripts as variables: pasted into them, they would be run.
  REPRO_TEST: ${{ inputs.test }}
  REPRO_ATTEMPTS: ${{ inputs.attempts }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install repro
        run: python -m pip install "${REPRO_SOURCE:?set the variable REPRO_SOURCE to the git URL of repro}"
      - uses: actions/cache/restore@v4
        with:
          path: .repro/history.sqlite
          key: repro-history-
          restore-keys: repro-history-
          enableCrossOsArchive: true
      - id: plan
        name: Plan the jobs
        run: |
          jobs=$(repro plan ${REPRO_TEST:+"$REPRO_TEST"} ${REPRO_ATTEMPTS:+-n "$REPRO_ATTEMPTS"})
          echo "jobs=$jobs" >> "$GITHUB_OUTPUT"

  measure:
    name: ${{ matrix.name }}
    needs: plan
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install repro
        run: python -m pip install "${REPRO_SOURCE:?set the variable REPRO_SOURCE to the git URL of repro}"
      - uses: actions/cache/restore@v4
        with:
          path: .repro/history.sqlite
          key: repro-history-
          restore-keys: repro-history-
          enableCrossOsArchive: true
      - name: Set up emulation
        if: matrix.emulated
        run: repro doctor --fix
      # Rows of the host, macOS and Windows test what is built here: add the project's build steps.
      - name: Measure
        env:
          LEG: ${{ matrix.leg }}
          SHARD: ${{ matrix.shard }}
          JOB: ${{ matrix.id }}
        # The report job gives the verdict. Only wrong input and an interruption fail this one.
        run: |
          code=0
          repro matrix ${REPRO_TEST:+"$REPRO_TEST"} ${REPRO_ATTEMPTS:+-n "$REPRO_ATTEMPTS"} \
            --leg "$LEG" --shard "$SHARD" --no-history --out "repro-runs/$JOB" || code=$?
          case $code in 0 | 1 | 3) ;; *) exit "$code" ;; esac
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: repro-run-${{ matrix.id }}
          path: repro-runs
          overwrite: true

  report:
    needs: [plan, measure]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install repro
        run: python -m pip install "${REPRO_SOURCE:?set the variable REPRO_SOURCE to the git URL of repro}"
      - uses: actions/cache/restore@v4
        with:
          path: .repro/history.sqlite
          key: repro-history-
          restore-keys: repro-history-
          enableCrossOsArchive: true
      - uses: actions/download-artifact@v4
        with:
          pattern: repro-run-*
          path: repro-runs
          merge-multiple: true
      - name: Merge, and compare with the earlier nights
        env:
          JOBS: ${{ needs.plan.outputs.jobs }}
        run: |
          echo "$JOBS" > "$RUNNER_TEMP/plan.json"
          repro merge repro-runs --plan "$RUNNER_TEMP/plan.json" --fail-on worse --out repro-report/run \
            --markdown "$GITHUB_STEP_SUMMARY" --html repro-report/index.html
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: .repro/history.sqlite
          key: repro-history-${{ github.run_id }}-${{ github.run_attempt }}
          enableCrossOsArchive: true
      # GitHub drops a cache that has gone unused for a week, so the history is kept here too.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: repro-report
          path: |
            repro-report
            .repro/history.sqlite
          include-hidden-files: true
          overwrite: true
