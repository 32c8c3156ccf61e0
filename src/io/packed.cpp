#include "io/packed.h"

#include <cstring>

namespace flashcaps::io {

std::string unpack_bits(std::string_view block, int64_t values, int64_t bits) {
  const int64_t row_bytes = (values * bits + 7) / 8;
  const int64_t rows = std::ssize(block) / row_bytes;
  std::string wide(2 * rows * values, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const char* next = &block[row * row_bytes];
    uint32_t held = 0;
    for (int64_t at = 0, count = 0; at < values; ++at) {
      for (; count < bits; count += 8) held = held << 8 | static_cast<uint8_t>(*next++);
      count -= bits;
      const auto value = static_cast<uint16_t>(held >> count & ((1U << bits) - 1));
      std::memcpy(&wide[2 * (row * values + at)], &value, 2);
    }
  }
  return wide;
}

}  // namespace flashcaps::io
