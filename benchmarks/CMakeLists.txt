add_executable(flashcaps_peak peak.cpp)
target_include_directories(flashcaps_peak PRIVATE . ../src)
target_link_libraries(flashcaps_peak PRIVATE dep::hwy OpenMP::OpenMP_CXX)
target_compile_definitions(flashcaps_peak PRIVATE $<TARGET_PROPERTY:flashcaps_kernels,COMPILE_DEFINITIONS>)

add_executable(flashcaps_predictor predictor.cpp)
target_link_libraries(flashcaps_predictor PRIVATE flashcaps)
