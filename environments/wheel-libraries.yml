# What the wheel is compiled against. All must run with glibc 2.28 and the C++ library of GCC 7, and none that is bundled
# may be under the GPL.
glibc: "2.28"
# The folder in which OpenSSL and HDF5 will look for configuration and plug-ins. Only root can create it.
runs_in: /opt/flashcaps-wheel
dependencies:
  - libhwy=1
  - cli11=2
  - nlohmann_json=3
  - fmt=12
  - inja=3
  - zlib=1
  - libtiff=4
  - lerc ==4.0.0 h27087fc_0 # Later builds need a newer C++ library.
  - libarchive 3.* lgpl*
  - libmatio=1.5
  - libsndfile=1
  - hdf5 1.14.* nompi*
  - libcurl=8.20 # Later builds need ICU, which is a third of the wheel's size.
  - openssl=3
  - xxhash=0.8
  - pcre2=10
without: [libstdcxx, libstdcxx-ng]
constraints: [icu<0]
# These come without their dependencies. Only the headers of the first four are used.
alone:
  - libvips=8.18
  - libglib=2
  - glib=2
  - libheif=1
  - libstdcxx-ng=7.5
