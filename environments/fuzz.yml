dependencies:
  - clangxx=22
  - compiler-rt=22
