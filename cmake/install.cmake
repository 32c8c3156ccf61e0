# A wheel holds the Python package with the libraries, and the command. A plain install holds the libraries, the
# command, the public headers and the files for find_package().
if(SKBUILD)
  set(library_dir flashcaps)
  set(command_dir flashcaps/bin)
  # Paths within the environment that takes the wheel come before those of the one that built it.
  set_target_properties(flashcaps_ops flashcaps _native PROPERTIES
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib")
  set_target_properties(flashcaps_command PROPERTIES
    INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../../torch/lib")
  install(TARGETS flashcaps_ops flashcaps _native DESTINATION ${library_dir})
  install(FILES ${FLASHCAPS_PACKAGE_DIR}/_build.py DESTINATION ${library_dir})
  install(DIRECTORY ${FLASHCAPS_PACKAGE_DIR}/check/borrowed DESTINATION ${library_dir}/check PATTERN __pycache__ EXCLUDE)
  install(FILES python/flashcaps_launcher.py DESTINATION .)
  install(FILES examples/onnx_predict.py examples/onnx_signal.py DESTINATION ${library_dir}/examples)  # `export --check` runs them.
  if(FLASHCAPS_LICENCES)
    install(DIRECTORY ${FLASHCAPS_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
  endif()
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
if(FLASHCAPS_LICENCES)
  # conda-forge's compiler adds its own folder to every search path, and nothing may be bundled from there.
  foreach(target flashcaps_ops flashcaps _native flashcaps_command)
    set(file "\${CMAKE_INSTALL_PREFIX}/$<PATH:RELATIVE_PATH,$<TARGET_FILE:${target}>,${PROJECT_BINARY_DIR}>")
    set(path "$<JOIN:$<TARGET_PROPERTY:${target},INSTALL_RPATH>,:>")
    install(CODE "execute_process(COMMAND patchelf --force-rpath --set-rpath [[${path}]] \"${file}\" COMMAND_ERROR_IS_FATAL ANY)")
  endforeach()
endif()
