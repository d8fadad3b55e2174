name: The README's commands

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 180
    env:
      OPENVINO_TELEMETRY_OPTOUT: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      # Many of the project's own tests rest on this release.
      - name: Hold torch to the tested release
        shell: bash
        run: |
          echo torch==2.13.0 > constraints.txt
          echo PIP_CONSTRAINT=constraints.txt >> "$GITHUB_ENV"

      - name: The layer tests
        if: runner.os != 'Windows'
        run: python3 -m venv .venv && .venv/bin/pip install -e . && .venv/bin/pytest -m precommit -n 2
      - name: The layer tests, in PowerShell
        if: runner.os == 'Windows'
        shell: pwsh
        run: python -m venv .venv; .venv\Scripts\pip install -e .; .venv\Scripts\pytest -m precommit -n 2

      - name: The project's own tests
        if: runner.os == 'Linux'
        run: python3 -m venv .venv && .venv/bin/pip install -e '.[test]' && .venv/bin/pytest tests -n 2
      - name: Those that hold on every system
        if: runner.os == 'macOS'
        run: python3 -m venv .venv && .venv/bin/pip install -e '.[test]' && .venv/bin/pytest tests/engine/worker tests/portable
      - name: Those that hold on every system, in PowerShell
        if: runner.os == 'Windows'
        shell: pwsh
        run: python -m venv .venv; .venv\Scripts\pip install -e '.[test]'; .venv\Scripts\pytest tests/engine/worker tests/portable

      - name: The examples
        run: ${{ runner.os == 'Windows' && '.venv\Scripts\pytest' || '.venv/bin/pytest' }} tests/portable -m slow
