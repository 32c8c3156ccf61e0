# The operators alone, which is all that `import flashcaps` loads.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(FLASHCAPS_OPERATORS_ONLY)
  list(FILTER sources EXCLUDE REGEX "/(cpu|patch_routing|filter_shares|(conv2d|feature_maps)/[a-z0-9_]+)\\.cpp$")
endif()
add_library(flashcaps_ops SHARED ${sources})
# Once installed, the targets show only the public headers and pass on no other library.
target_link_libraries(flashcaps_ops PUBLIC $<BUILD_INTERFACE:torch::cpu> PRIVATE OpenMP::OpenMP_CXX)
target_include_directories(flashcaps_ops PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(flashcaps_ops PUBLIC cxx_std_20)
target_link_options(flashcaps_ops INTERFACE -pthread)  # Before glibc 2.34, threads are a library of their own.
set_target_properties(flashcaps_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(flashcaps_ops PRIVATE FLASHCAPS_WITH_CUDA=$<BOOL:${CMAKE_CUDA_COMPILER}>)

if(FLASHCAPS_OPERATORS_ONLY)
  target_compile_definitions(flashcaps_ops PRIVATE FLASHCAPS_WITHOUT_HIGHWAY)
else()
  target_link_libraries(flashcaps_ops PRIVATE flashcaps_kernels)
endif()

if(CMAKE_CUDA_COMPILER)
  add_library(flashcaps_cuda OBJECT ../kernels/cuda/launch.cu)
  target_include_directories(flashcaps_cuda PRIVATE ..)
  target_compile_features(flashcaps_cuda PRIVATE cuda_std_20)
  target_link_libraries(flashcaps_ops PRIVATE flashcaps_cuda)
endif()
