#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

// An empty optional is null.
template <class Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  template <class AnyJson>
  static void to_json(AnyJson& json, const std::optional<Value>& value) {
    json = value ? AnyJson(*value) : AnyJson();
  }
};

// nlohmann's own conversion throws for a path that is not UTF-8.
template <>
struct nlohmann::adl_serializer<std::filesystem::path> {
  template <class AnyJson>
  static void to_json(AnyJson& json, const std::filesystem::path& path) {
    json = path.string();
  }
};

// Writes a struct as an object of these fields, in this order.
#define FLASHCAPS_JSON_FIELDS(Type, ...)                                               \
  inline void to_json(flashcaps::Json& nlohmann_json_j, const Type& nlohmann_json_t) { \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))           \
  }

// Before version 3.12, nlohmann's own macros write only the JSON whose keys are sorted.
#if NLOHMANN_JSON_VERSION_MINOR < 12
#define FLASHCAPS_ALSO_ORDERED FLASHCAPS_JSON_FIELDS
#else
#define FLASHCAPS_ALSO_ORDERED(...)
#endif

namespace flashcaps {

// Keys keep their order, which carries meaning in ranked scores and in the columns of metrics.
using Json = nlohmann::ordered_json;

// File names need not be valid UTF-8; such bytes become U+FFFD.
inline std::string to_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace flashcaps
