#pragma once

namespace flashcaps {

const char* version();

// The commit that this build was made from, with "-dirty" if files differed from it.
const char* commit();

}  // namespace flashcaps
