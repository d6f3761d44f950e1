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

jobs:
  # rankcheck is compiled against your torch, so its wheel is built once and kept until either
  # changes. Pin torch in requirements.txt.
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        id: cache
        with:
          path: wheel
          key: rankcheck-${{ vars.RANKCHECK_SOURCE }}-${{ hashFiles('requirements.txt') }}
      - if: steps.cache.outputs.cache-hit != 'true'
        env:
          RANKCHECK_SOURCE: ${{ vars.RANKCHECK_SOURCE }}
        run: |
          pip install --requirement requirements.txt scikit-build-core cmake ninja
          pip wheel --no-build-isolation --no-deps --wheel-dir wheel "$RANKCHECK_SOURCE"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: wheel

  gate:
    needs: wheel
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - uses: actions/download-artifact@v5
        with:
          name: wheel
          path: wheel
      - run: pip install --requirement requirements.txt wheel/*.whl
      - run: rankcheck run --shard ${{ matrix.shard }}/${{ strategy.job-total }} --out results
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: results # It has junit.xml, for the test reporter of your choice.

  # This job only renders. Make the `gate` jobs the required checks.
  report:
    needs: [wheel, gate]
    if: ${{ !cancelled() && needs.wheel.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - uses: actions/download-artifact@v5
        with:
          name: wheel
          path: wheel
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
      - run: |
          pip install --requirement requirements.txt wheel/*.whl
          rankcheck report shards --out report
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
