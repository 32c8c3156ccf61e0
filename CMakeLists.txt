cmake_minimum_required(VERSION 3.25)
project(flashcaps VERSION 0.1.0 LANGUAGES CXX)

option(FLASHCAPS_TESTS "Build the C++ tests and benchmarks" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

# The build tree holds the whole Python package, command included, and works from wherever it is copied.
set(FLASHCAPS_PACKAGE_DIR ${PROJECT_BINARY_DIR}/flashcaps)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${FLASHCAPS_PACKAGE_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_package(Torch REQUIRED)
find_package(OpenMP REQUIRED)
find_package(hwy REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(vips REQUIRED IMPORTED_TARGET vips)

add_subdirectory(src)
add_subdirectory(cli)
add_subdirectory(python)
if(FLASHCAPS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
