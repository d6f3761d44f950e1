# Copy to .github/workflows/rankcheck.yml. What runs is in your rankcheck.toml: see docs/gating.md.
#
# It expects torch and your trainer's packages in requirements.txt, and a repository variable
# RANKCHECK_SOURCE that tells pip where rankcheck is: a git+ URL, pinned to a tag or a commit.
name: rankcheck

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  RANKCHECK_CACHE: ${{ github.workspace }}/.rankcheck/parts

jobs:
  # The wheel, and the parts for your torch, are built once and kept until either changes. Pin torch
  # in requirements.txt.
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        id: cache
        with:
          path: .rankcheck
          key: rankcheck-${{ vars.RANKCHECK_SOURCE }}-${{ hashFiles('requirements.txt') }}
      - if: steps.cache.outputs.cache-hit != 'true'
        env:
          RANKCHECK_SOURCE: ${{ vars.RANKCHECK_SOURCE }}
        run: |
          pip wheel --no-deps --wheel-dir .rankcheck "$RANKCHECK_SOURCE"
          pip install --requirement requirements.txt .rankcheck/*.whl
          rankcheck build library
      # An artifact would lose the programs' permissions.
      - run: tar --create --file rankcheck.tar .rankcheck
      - uses: actions/upload-artifact@v4
        with:
          name: rankcheck
          path: rankcheck.tar

  check:
    needs: build
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: # Keep those that you have a use for.
          - name: gate-1
            command: run --shard 1/2 --out results
          - name: gate-2
            command: run --shard 2/2 --out results
          - name: script
            command: compare --ranks 2 --backend virtual --out results -- python train.py
          - name: multi-gpu-tests
            command: exec --gpus 4 -- pytest tests/multi_gpu
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - uses: actions/download-artifact@v5
        with:
          name: rankcheck
      - run: |
          tar --extract --file rankcheck.tar
          pip install --requirement requirements.txt .rankcheck/*.whl
      - run: rankcheck ${{ matrix.command }}
      - if: ${{ !cancelled() && hashFiles('results/results.json') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ matrix.name }}
          path: results # It has junit.xml, for the test reporter of your choice.

  # This job only renders, and needs no torch. Make the `check` jobs the required ones.
  report:
    needs: [build, check]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          name: rankcheck
      - uses: actions/download-artifact@v5
        with:
          pattern: results-gate-*
          path: shards
      - run: |
          tar --extract --file rankcheck.tar
          pip install .rankcheck/*.whl
          rankcheck report shards --out report
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
