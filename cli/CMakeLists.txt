add_executable(flashcaps_cli main.cpp command.cpp train.cpp eval.cpp predict.cpp search.cpp inspect.cpp bench.cpp)
target_link_libraries(flashcaps_cli PRIVATE flashcaps CLI11::CLI11)
target_compile_options(flashcaps_cli PRIVATE -O1)
# As one unit, CLI11's header is compiled once.
set_target_properties(flashcaps_cli PROPERTIES
  OUTPUT_NAME flashcaps RUNTIME_OUTPUT_DIRECTORY ${FLASHCAPS_PACKAGE_DIR}/bin UNITY_BUILD ON)
