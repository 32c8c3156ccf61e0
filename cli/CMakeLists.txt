# The Python package links this too.
add_library(flashcaps_cli OBJECT
  run.cpp command.cpp train.cpp eval.cpp predict.cpp search.cpp report.cpp export.cpp inspect.cpp bench.cpp
  reproduce.cpp json.cpp explain.cpp threshold.cpp review.cpp)
target_link_libraries(flashcaps_cli PUBLIC flashcaps PRIVATE CLI11::CLI11)
target_include_directories(flashcaps_cli PUBLIC .)
target_compile_options(flashcaps_cli PRIVATE -O1)
# As one unit, CLI11's header is compiled once.
set_target_properties(flashcaps_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(flashcaps_command main.cpp)
target_link_libraries(flashcaps_command PRIVATE flashcaps_cli)
set_target_properties(flashcaps_command PROPERTIES
  OUTPUT_NAME flashcaps RUNTIME_OUTPUT_DIRECTORY ${FLASHCAPS_PACKAGE_DIR}/bin)
