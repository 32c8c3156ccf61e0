# Parsing LibTorch's headers takes longer than compiling most files, so each folder of a target is compiled as one unit.
# The files of a folder therefore share their anonymous namespace.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(folder ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)
add_library(flashcaps_kernels OBJECT ${kernel_sources})
target_include_directories(flashcaps_kernels PUBLIC . ../include)
target_link_libraries(flashcaps_kernels PUBLIC dep::hwy)
# Every target is compiled separately, so keep those that differ for floating point. Kernels hold vectors in arrays,
# which rules out the instruction sets whose vectors have no fixed size. The 8 is HWY_AVX10_2, a name that Highway
# 1.2 lacks.
target_compile_definitions(flashcaps_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_SPR|8|HWY_ALL_SVE|HWY_RVV)")

# GCC's partial redundancy elimination would keep each integer sum twice, under two vector types, and spill them.
set_source_files_properties(kernels/cpu/transformer/transformer.cpp kernels/cpu/conv/products.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>")
# Its results must not depend on where the compiler would fuse a product and a sum.
set_property(SOURCE kernels/cpu/transformer/transformer.cpp APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)

add_subdirectory(ops)

add_custom_target(flashcaps_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/version.cpp -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake
  BYPRODUCTS version.cpp)

file(GLOB template_files CONFIGURE_DEPENDS report/templates/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template_files})
foreach(path ${template_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND templates "{\"${name}\", R\"template(${text})template\"},\n")
endforeach()
configure_file(report/templates.cpp.in templates.cpp @ONLY)

add_library(flashcaps SHARED ${CMAKE_CURRENT_BINARY_DIR}/version.cpp ${CMAKE_CURRENT_BINARY_DIR}/templates.cpp)
compile_by_folder(flashcaps data io train api report models store eval nn config search tasks devices base)
target_include_directories(flashcaps SYSTEM PRIVATE ${INJA_INCLUDE_DIR})
target_link_libraries(flashcaps
  PUBLIC flashcaps_ops $<BUILD_INTERFACE:fmt::fmt-header-only> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
  PRIVATE dep::vips dep::glib dep::gobject dep::heif dep::tiff dep::xxhash dep::z dep::archive dep::curl dep::crypto
          dep::matio dep::sndfile dep::hdf5 dep::pcre2-8 ${CMAKE_DL_LIBS} OpenMP::OpenMP_CXX)
# No hot loop is in this library, and it compiles much faster so.
target_compile_options(flashcaps PRIVATE -O1)

# Shipped files lie beside the library, which is where it looks for them. A deleted recipe must not linger there.
file(REMOVE_RECURSE ${FLASHCAPS_PACKAGE_DIR}/recipes)
file(GLOB shipped_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/weights/* ${PROJECT_SOURCE_DIR}/recipes/* ${PROJECT_SOURCE_DIR}/examples/onnx_*.py)
foreach(name ${shipped_files})
  configure_file(${PROJECT_SOURCE_DIR}/${name} ${FLASHCAPS_PACKAGE_DIR}/${name} COPYONLY)
endforeach()
