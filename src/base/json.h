#pragma once

#include <nlohmann/json.hpp>

namespace flashcaps {

// Keys keep their order, which carries meaning in ranked scores and in the columns of metrics.
using Json = nlohmann::ordered_json;

// File names need not be valid UTF-8; such bytes become U+FFFD.
inline std::string to_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace flashcaps
