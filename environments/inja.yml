# The one library that distributions do not package. It is a header.
alone:
  - inja=3
