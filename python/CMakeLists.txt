find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 REQUIRED)
find_library(TORCH_PYTHON_LIBRARY torch_python HINTS ${TORCH_INSTALL_PREFIX}/lib REQUIRED)

Python_add_library(_native MODULE WITH_SOABI native.cpp)
target_link_libraries(_native PRIVATE flashcaps pybind11::headers ${TORCH_PYTHON_LIBRARY})
target_compile_options(_native PRIVATE -O1 -fvisibility=hidden)

file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/flashcaps flashcaps/*.py* flashcaps/py.typed)
foreach(name ${package_files})
  configure_file(flashcaps/${name} ${FLASHCAPS_PACKAGE_DIR}/${name} COPYONLY)
endforeach()
