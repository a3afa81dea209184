name: webgpu

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: webgpu-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  suite:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - run: pip install tox tox-uv
      - run: tox -e webgpu -- -n auto
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: ort-report-webgpu
          path: ort-report
