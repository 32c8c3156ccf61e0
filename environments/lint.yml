dependencies:
  - clang-tools=22
  - ruff=0.16
  - pip:
      - mypy>=1.20,<1.21
      - types-pyyaml
