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
  - clangxx=22 # with compiler-rt, for libFuzzer
  - compiler-rt=22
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
  - libtiff
  - libarchive
  - libmatio
  - libcurl
  - xxhash
  # Tests and checks
  - gtest
  - pytest
  - numpy
  - pillow
  - safetensors
  - scikit-learn
  - scipy
  - tifffile
  - ruff
  - mypy
