find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(flashcaps_tests ${test_sources})
target_link_libraries(flashcaps_tests PRIVATE flashcaps_cli GTest::gtest_main)
target_compile_definitions(flashcaps_tests PRIVATE FLASHCAPS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(flashcaps_tests PRIVATE -O0)
set_target_properties(flashcaps_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
gtest_discover_tests(flashcaps_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

# So that the linter sees it. A test builds it against an installed copy.
add_library(flashcaps_example OBJECT EXCLUDE_FROM_ALL ../examples/cpp/classify.cpp)
target_link_libraries(flashcaps_example PRIVATE flashcaps)

add_library(flashcaps_stand_in MODULE stand_in/stand_in.cpp)
target_link_libraries(flashcaps_stand_in PRIVATE flashcaps)
target_compile_options(flashcaps_stand_in PRIVATE -O1)
set_target_properties(flashcaps_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
