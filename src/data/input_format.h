#pragma once

#include "base/json.h"

namespace flashcaps::data {

// The images that a model takes. Signals have a height of one, and keep their own units.
struct InputFormat {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::string resize;
  // The values of deep images that become 0 and 1. Empty if their type tells, as it always does for 8 bits.
  std::vector<double> range;

  bool takes_signals() const { return height == 1; }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputFormat, channels, height, width, resize, range)
FLASHCAPS_ALSO_ORDERED(InputFormat, channels, height, width, resize, range)

}  // namespace flashcaps::data
