find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(flashcaps_tests ${test_sources})
target_link_libraries(flashcaps_tests PRIVATE flashcaps GTest::gtest_main)
target_compile_options(flashcaps_tests PRIVATE -O0)
gtest_discover_tests(flashcaps_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
