# Builds a wheel for each version of Python and PyTorch, tries it, and attaches it to the release.
name: wheels

on:
  release:
    types: [published]
  workflow_dispatch:

jobs:
  wheel:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
        torch: ["2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test-install wheel
        env:
          TORCH: ${{ matrix.torch }}
      - if: github.event_name == 'release'
        run: gh release upload "$TAG" dist/*.whl
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ github.event.release.tag_name }}
