name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      # PyTorch's CPU build; the default one brings gigabytes of CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      # Without it, a run that fails early would show the committed report as its own.
      - run: rm reports/audit.md
      - run: .ci/run
      - name: Put the tables in the job summary
        if: ${{ !cancelled() && hashFiles('reports/audit.md') != '' }}
        run: grep -v '^!\[' reports/audit.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports/
