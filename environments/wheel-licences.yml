# Libraries that are linked into the wheel's libvips and libheif. Only their licence files are used.
alone:
  - aom
  - cairo
  - expat
  - fontconfig
  - freetype
  - fribidi
  - harfbuzz
  - lcms2
  - libde265
  - libexif
  - libffi
  - libjpeg-turbo
  - libpng
  - librsvg
  - pango
  - pixman
  - zlib-ng
