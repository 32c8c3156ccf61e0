# Puts the Python package into the build tree, with the oracle and the sample that `python -m flashcaps.check` uses.
function(copy_to_package source destination)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/${source}/)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${source} ${ARGN})
  foreach(name ${names})
    configure_file(${PROJECT_SOURCE_DIR}/${source}/${name} ${FLASHCAPS_PACKAGE_DIR}/${destination}/${name} COPYONLY)
  endforeach()
endfunction()

copy_to_package(python/flashcaps . *.py py.typed)
copy_to_package(reference check/borrowed capsules.py rules.py)
copy_to_package(examples check/borrowed fashion.py fashion-sample/*)
file(CONFIGURE OUTPUT ${FLASHCAPS_PACKAGE_DIR}/_build.py CONTENT [[
VERSION = "@PROJECT_VERSION@"
TORCH_VERSION = "@FLASHCAPS_TORCH_VERSION@"
]])
