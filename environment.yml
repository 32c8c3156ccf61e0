name: flashcaps
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - pkg-config
  - clang-tools
  # Libraries
  - python=3.13
  - pytorch-cpu=2.14
  - pybind11
  - libhwy
  - cli11
  - nlohmann_json
  - fmt
  - libvips
  - glib # libvips's pkg-config file needs glib's and expat's
  - expat
  - zlib
  # Tests and checks
  - gtest
  - pytest
  - numpy
  - pillow
  - safetensors
  - ruff
  - mypy
