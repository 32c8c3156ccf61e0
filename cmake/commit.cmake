# Writes OUTPUT, a source file that names the commit of SOURCE. It is touched only when that changes.
execute_process(
  COMMAND git --no-optional-locks describe --always --dirty --abbrev=12 --exclude=*
  WORKING_DIRECTORY ${SOURCE}
  OUTPUT_VARIABLE commit
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "base/version.h"
const char* flashcaps::version() { return "@VERSION@"; }
const char* flashcaps::commit() { return "@commit@"; }
]])
