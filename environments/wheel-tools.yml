dependencies:
  - gxx=15
  - sysroot_linux-64=2.28
  - cmake>=3.25.2,<5
  - ninja
  - ccache
