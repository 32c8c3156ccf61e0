# pybind11 is the one that PyTorch was built with: its wheel brings the headers, and conda's package pins them.
Python_add_library(_native MODULE WITH_SOABI native/module.cpp native/internals.cpp native/network.cpp)
target_link_libraries(_native PRIVATE flashcaps_cli torch::python)
target_compile_options(_native PRIVATE -O1 -fvisibility=hidden)
set_target_properties(_native PROPERTIES UNITY_BUILD ON)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/flashcaps
  flashcaps/*.py flashcaps/py.typed)
foreach(name ${package_files})
  configure_file(flashcaps/${name} ${FLASHCAPS_PACKAGE_DIR}/${name} COPYONLY)
endforeach()
file(CONFIGURE OUTPUT ${FLASHCAPS_PACKAGE_DIR}/_build.py CONTENT [[
VERSION = "@PROJECT_VERSION@"
TORCH_VERSION = "@FLASHCAPS_TORCH_VERSION@"
]])
