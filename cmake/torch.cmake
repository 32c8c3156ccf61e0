# The targets torch::cpu and torch::python, from the PyTorch that Python has. PyTorch's own CMake files would demand a
# CUDA toolkit whenever the wheel has CUDA, and would link libraries that are slow to load.
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/find_torch.py OUTPUT_VARIABLE found)
if(NOT found)
  message(FATAL_ERROR "flashcaps needs PyTorch, and ${Python_EXECUTABLE} has none")
endif()
list(GET found 0 FLASHCAPS_TORCH_VERSION)
list(GET found 1 torch_package)
if(FLASHCAPS_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "flashcaps needs PyTorch 2.11 or later, and ${Python_EXECUTABLE} has ${FLASHCAPS_TORCH_VERSION}")
endif()

# conda's package holds only links into its environment.
file(REAL_PATH ${torch_package}/lib/libc10.so c10_library)
cmake_path(GET c10_library PARENT_PATH torch_libraries)
cmake_path(GET torch_libraries PARENT_PATH torch_root)

add_library(torch::cpu INTERFACE IMPORTED)
target_include_directories(torch::cpu INTERFACE ${torch_root}/include ${torch_root}/include/torch/csrc/api/include)
target_link_libraries(torch::cpu INTERFACE ${torch_libraries}/libtorch_cpu.so ${c10_library})
if(NOT EXISTS ${torch_root}/conda-meta)
  # So that these headers come before those of any other PyTorch, beside conda's libraries.
  set_target_properties(torch::cpu PROPERTIES SYSTEM FALSE)
endif()

add_library(torch::python INTERFACE IMPORTED)
target_link_libraries(torch::python INTERFACE torch::cpu ${torch_libraries}/libtorch_python.so)
