#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/errors.h"

namespace flashcaps::io {

// Read-only bytes, and whatever keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes own(std::string bytes) {
    const auto held = std::make_shared<const std::string>(std::move(bytes));
    return {*held, held};
  }
};

// Reads a binary file from front to back. `name` is for the message if it ends too soon.
class Cursor {
 public:
  Cursor(Bytes bytes, std::string name) : rest_(std::move(bytes)), name_(std::move(name)) {}

  const Bytes& rest() const { return rest_; }
  const std::string& name() const { return name_; }

  Bytes take(uint64_t count) {
    if (count > rest_.view.size()) throw Error("{} is truncated", name_);
    Bytes taken{rest_.view.substr(0, count), rest_.owner};
    rest_.view.remove_prefix(count);
    return taken;
  }

  // An unsigned number of up to eight bytes.
  uint64_t number(uint64_t width, bool big_endian = false) {
    const std::string_view bytes = take(width).view;
    uint64_t value = 0;
    for (uint64_t i = 0; i < width; ++i)
      value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : width - 1 - i]);
    return value;
  }

 private:
  Bytes rest_;
  std::string name_;
};

}  // namespace flashcaps::io
