# pybind11 is the one that PyTorch was built with: its wheel brings the headers, and conda's package pins them.
Python_add_library(_native MODULE WITH_SOABI native/module.cpp native/internals.cpp native/model.cpp)
target_link_libraries(_native PRIVATE flashcaps_cli torch::python)
target_compile_options(_native PRIVATE -O1 -fvisibility=hidden)
set_target_properties(_native PROPERTIES UNITY_BUILD ON)
