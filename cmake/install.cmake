# A wheel holds the Python package with the libraries, and the command. A plain install holds the libraries, the
# command, the public headers and the files for find_package().
if(SKBUILD)
  set(library_dir flashcaps)
  set(command_dir ${SKBUILD_SCRIPTS_DIR})
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import os, sysconfig as s; print(os.path.relpath(s.get_path('platlib'), s.get_path('scripts')), end='')"
    OUTPUT_VARIABLE packages_from_command)
  # Paths within the environment that takes the wheel come before those of the one that built it.
  set_target_properties(flashcaps_ops flashcaps _native PROPERTIES
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib;$ORIGIN/../../..")
  set_target_properties(flashcaps_command PROPERTIES
    INSTALL_RPATH "$ORIGIN/${packages_from_command}/flashcaps;$ORIGIN/${packages_from_command}/torch/lib;$ORIGIN/../lib")
  install(TARGETS flashcaps_ops flashcaps _native DESTINATION ${library_dir})
  install(FILES ${FLASHCAPS_PACKAGE_DIR}/_build.py DESTINATION ${library_dir})
else()
  set(library_dir lib/flashcaps)
  set(command_dir bin)
  set_target_properties(flashcaps_ops flashcaps PROPERTIES INSTALL_RPATH "$ORIGIN")
  set_target_properties(flashcaps_command PROPERTIES INSTALL_RPATH "$ORIGIN/../${library_dir};$ORIGIN/..")
  set_target_properties(flashcaps_ops PROPERTIES EXPORT_NAME ops)
  install(TARGETS flashcaps_ops flashcaps EXPORT flashcaps DESTINATION ${library_dir} INCLUDES DESTINATION include)
  install(DIRECTORY include/ DESTINATION include)
  install(EXPORT flashcaps FILE flashcapsConfig.cmake NAMESPACE flashcaps:: DESTINATION lib/cmake/flashcaps)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(flashcapsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/flashcapsConfigVersion.cmake DESTINATION lib/cmake/flashcaps)
endif()
# Otherwise CMake pads the build's search paths with empty entries, each of which means the current folder.
set_target_properties(flashcaps_ops flashcaps flashcaps_command PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS flashcaps_command DESTINATION ${command_dir})
install(DIRECTORY weights recipes DESTINATION ${library_dir})
