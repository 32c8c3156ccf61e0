dependencies:
  - clang-tools=22
  - clang-22 # For the headers that come with the compiler.
  - ruff=0.16
  - pip:
      - mypy>=1.20,<1.21
      - types-pyyaml
