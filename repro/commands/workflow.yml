# Runs the matrix in repro.yaml every night, and on demand, with one job per leg (matrix entry).
name: repro

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      test:
        description: A test id (by default, the matrix's tests or the whole suite)
      attempts:
        description: Attempts per test and platform

permissions:
  contents: read

# Runs must not overlap: each one extends the history of the previous one.
concurrency:
  group: repro

defaults:
  run:
    shell: bash

env:
  # The URL that pip installs repro from. The repository variable REPRO_SOURCE overrides it.
  REPRO_SOURCE: ${{ vars.REPRO_SOURCE || '@SOURCE@' }}
  # Inputs are passed as variables: interpolated into a script, they would be executed.
  REPRO_TEST: ${{ inputs.test }}
  REPRO_ATTEMPTS: ${{ inputs.attempts }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
@SET_UP@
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
@SET_UP@
      - name: Set up emulation
        if: matrix.emulated
        run: repro doctor --fix
      # Add the project's build steps here: the host, macOS and Windows legs test their output.
      - name: Measure
        env:
          LEG: ${{ matrix.leg }}
          SHARD: ${{ matrix.shard }}
          JOB: ${{ matrix.id }}
        # The report job decides the result. This job fails only on invalid input or an interruption.
        run: |
          code=0
          repro matrix ${REPRO_TEST:+"$REPRO_TEST"} ${REPRO_ATTEMPTS:+-n "$REPRO_ATTEMPTS"} \
            --leg "$LEG" --shard "$SHARD" --no-history --out "repro-runs/$JOB" || code=$?
          case $code in 0 | 1 | 3) ;; *) exit "$code" ;; esac
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: repro-run-${{ matrix.id }}
          # Core dumps contain secrets.
          path: |
            repro-runs
            !repro-runs/**/dumps/**
          overwrite: true

  report:
    needs: [plan, measure]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-24.04
    steps:
@SET_UP@
      - uses: actions/download-artifact@v4
        with:
          pattern: repro-run-*
          path: repro-runs
          merge-multiple: true
      - name: Merge, and compare with earlier runs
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
      # GitHub evicts a cache that is unused for a week, so the history is also uploaded.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: repro-report
          path: |
            repro-report
            !repro-report/**/dumps/**
            .repro/history.sqlite
          include-hidden-files: true
          overwrite: true
