dependencies:
  - cuda-nvcc-impl=13.0
  - cuda-cuobjdump=13.0
