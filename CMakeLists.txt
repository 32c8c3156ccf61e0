cmake_minimum_required(VERSION 3.25.2)

# pip does not activate the conda environment that its Python comes from, whose compiler and libraries we need.
if(SKBUILD AND NOT CMAKE_TOOLCHAIN_FILE AND EXISTS ${Python_ROOT_DIR}/conda-meta)
  list(PREPEND CMAKE_PREFIX_PATH ${Python_ROOT_DIR})
  # Unless the user has set CXX, scikit-build-core sets it to Python's own "g++".
  if("$ENV{CXX}" MATCHES "^(g\\+\\+( .*)?)?$" AND EXISTS ${Python_ROOT_DIR}/bin/c++)
    set(CMAKE_CXX_COMPILER ${Python_ROOT_DIR}/bin/c++ CACHE FILEPATH "")
  endif()
endif()

project(flashcaps VERSION 0.1.0 LANGUAGES CXX)

option(FLASHCAPS_TESTS "Build the C++ tests and benchmarks" ON)
option(FLASHCAPS_OPERATORS_ONLY "Build only the routing operators, for CUDA; they need nothing but PyTorch" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

# The build tree holds the whole Python package, command included, and works from wherever it is copied.
set(FLASHCAPS_PACKAGE_DIR ${PROJECT_BINARY_DIR}/flashcaps)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${FLASHCAPS_PACKAGE_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON CACHE BOOL "")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
include(cmake/torch.cmake)
find_package(OpenMP REQUIRED)
include(cmake/cuda.cmake)
include(cmake/package.cmake)
if(FLASHCAPS_OPERATORS_ONLY)
  add_subdirectory(src/ops)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/libraries.cmake)

add_subdirectory(src)
add_subdirectory(cli)
add_subdirectory(python)
include(cmake/install.cmake)
if(FLASHCAPS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
