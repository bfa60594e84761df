name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: .ci/run

  # Tests that need Docker, an emulator or a compiler skip where there is none.
  others:
    strategy:
      fail-fast: false
      matrix:
        include:
          - runner: ubuntu-24.04-arm
          - runner: ubuntu-24.04
            python: "3.15"
          - runner: macos-15
          - runner: windows-2025
            # The rest of the suite drives a POSIX shell.
            tests: tests/test_statistics.py tests/test_import.py tests/test_known_issues.py tests/test_verdicts.py -k "not (imported_matrix or generated_rule or verdicts) or pytest-fresh"
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python || '3.13' }}
      - run: python -m pip install nox
      - run: nox -s tests -- ${{ matrix.tests }}
