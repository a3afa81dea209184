name: nightly search

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  search:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        # A bare name is the newest release.
        ort: ["1.23.2", "1.29.0", "1.31.1", "1.32.0", onnxruntime]
        include:
          - { os: windows-latest, ort: onnxruntime }
          - { os: macos-latest, ort: onnxruntime }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - run: ort-roundtrip run --ort=${{ matrix.ort }} --ort-explore=900 -n auto
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: search-${{ matrix.os }}-${{ matrix.ort }}
          path: ort-report

  optimizer:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      # ORT has more old faults here than the ledger lists, so only a regression is red.
      - run: >-
          ort-roundtrip run --ort=onnxruntime --ort-baseline=1.32.0
          --ort-explore=900 --ort-focus=optimizer -n auto
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: search-optimizer
          path: ort-report

  costs:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      # The newest release, against one from before the newest that the ledger knows.
      - run: ort-roundtrip run -k cost --ort=onnxruntime --ort-baseline=1.31.1
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: search-costs
          path: ort-report

  matrix:
    needs: [search, optimizer, costs]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/download-artifact@v8
        with:
          pattern: search-*
          path: nightly
      - run: ort-roundtrip report nightly --ort-out=nightly
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: nightly
          path: nightly
