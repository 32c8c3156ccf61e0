function(list_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

list_sources(kernel_sources kernels/cpu)
add_library(flashcaps_kernels OBJECT ${kernel_sources})
target_include_directories(flashcaps_kernels PUBLIC . ../include)
target_link_libraries(flashcaps_kernels PUBLIC hwy::hwy)
# Every target is compiled separately, so keep those that differ for floating point. Kernels hold vectors in arrays,
# which rules out the instruction sets whose vectors have no fixed size.
target_compile_definitions(flashcaps_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_RVV)")

add_subdirectory(ops)

add_custom_target(flashcaps_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/version.cpp -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake
  BYPRODUCTS version.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/version.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

file(GLOB template_files CONFIGURE_DEPENDS report/templates/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template_files})
foreach(path ${template_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND templates "{\"${name}\", R\"template(${text})template\"},\n")
endforeach()
configure_file(report/templates.cpp.in templates.cpp @ONLY)

list_sources(library_sources base nn models io data train search report api)
add_library(flashcaps SHARED ${library_sources} ${CMAKE_CURRENT_BINARY_DIR}/version.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/templates.cpp)
target_include_directories(flashcaps SYSTEM PRIVATE ${INJA_INCLUDE_DIR} ${HDF5_INCLUDE_DIR})
target_link_libraries(flashcaps
  PUBLIC flashcaps_ops $<BUILD_INTERFACE:fmt::fmt> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
  PRIVATE PkgConfig::vips PkgConfig::tiff PkgConfig::glib PkgConfig::xxhash ZLIB::ZLIB LibArchive::LibArchive
          CURL::libcurl ${MATIO_LIBRARY} ${HDF5_LIBRARY} ${CMAKE_DL_LIBS} OpenMP::OpenMP_CXX)
target_precompile_headers(flashcaps PRIVATE <ATen/ATen.h> <fmt/format.h> <nlohmann/json.hpp> <filesystem>)
# No hot loop is in this library, and it compiles much faster so.
target_compile_options(flashcaps PRIVATE -O1)

# Shipped files lie beside the library, which is where it looks for them. A deleted recipe must not linger there.
file(REMOVE_RECURSE ${FLASHCAPS_PACKAGE_DIR}/recipes)
file(GLOB shipped_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/weights/* ${PROJECT_SOURCE_DIR}/recipes/*)
foreach(name ${shipped_files})
  configure_file(${PROJECT_SOURCE_DIR}/${name} ${FLASHCAPS_PACKAGE_DIR}/${name} COPYONLY)
endforeach()
