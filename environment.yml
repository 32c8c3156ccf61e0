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
  - scikit-build-core
  - pip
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
  - inja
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
  - firefox # with the next four, to test the report in a browser
  - gtk3
  - alsa-lib
  - geckodriver
  - selenium
  - pip: # conda-forge's ONNX Runtime does not resolve beside its PyTorch
      - onnx
      - onnxscript
      - onnxruntime
