# Links so that the result needs only the C++ library of GCC 7, as manylinux_2_28 asks: what that lacks comes from the
# compiler's static one. The old library starts its streams by itself, and so has no ios_base_library_init.
set(libraries $ENV{FLASHCAPS_WHEEL_LIBRARIES}/lib)
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "${libraries}/libstdc++.so.6 -l:libstdc++.a -lgcc -lm")
set(flags -nostdlib++ -Wl,--defsym=_ZSt21ios_base_library_initv=0,--strip-all)
# PyTorch is installed for the build without the CUDA libraries that it needs to run.
list(APPEND flags -Wl,--allow-shlib-undefined,-rpath-link=${libraries})
list(JOIN flags " " CMAKE_EXE_LINKER_FLAGS_INIT)
# A library keeps its static parts to itself, so that they replace nothing in the user's process.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${CMAKE_EXE_LINKER_FLAGS_INIT} -Wl,--exclude-libs=ALL")
# The bundled libvips exports only a part of GLib. A call to the rest must fail here, and not on the user's machine.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${CMAKE_MODULE_LINKER_FLAGS_INIT} -Wl,--no-undefined")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH OFF CACHE BOOL "")
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "")
