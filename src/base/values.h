// Small values that both the data and the options speak of.
#pragma once

#include <cstdint>

namespace flashcaps {

struct ImageSize {
  int64_t height;
  int64_t width;
  bool operator==(const ImageSize&) const = default;
};

struct Fold {
  int64_t number;  // From 1.
  int64_t count;
};

}  // namespace flashcaps
