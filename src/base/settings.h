#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace flashcaps {

// One key that users can set. A null `preset` makes it optional.
struct Setting {
  enum class Kind : uint8_t { kInteger, kNumber, kSwitch, kChoice, kText };

  std::string name;
  Kind kind;
  Json preset;
  std::string help;
  double least = 0;
  double most = 0;
  std::vector<std::string> choices;

  static Setting integer(std::string name, Json preset, double least, double most, std::string help);
  static Setting number(std::string name, Json preset, double least, double most, std::string help);
  static Setting on_off(std::string name, bool preset, std::string help);
  static Setting choice(std::string name, std::vector<std::string> choices, std::string help);  // The first is preset.
  static Setting text(std::string name, Json preset, std::string help);
};

using Schema = std::vector<Setting>;

inline Schema joined(std::initializer_list<Schema> parts) {
  Schema all;
  for (const Schema& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// A checked value for every key of a schema.
class Settings {
 public:
  explicit Settings(Schema schema);

  // Takes JSON values and their text alike, so that files and flags obey the same rules. Throws UsageError.
  void set(const std::string& name, const Json& value);
  void set_all(const Json& values);

  bool has(const std::string& name) const { return !values_.at(name).is_null(); }
  int64_t integer(const std::string& name) const { return values_.at(name); }
  double number(const std::string& name) const { return values_.at(name); }
  bool on(const std::string& name) const { return values_.at(name); }
  std::string text(const std::string& name) const { return values_.at(name); }

  const Json& values() const { return values_; }

 private:
  Schema schema_;
  Json values_ = Json::object();
};

// "90s", "20m", "1.5h", "1h30m" or a bare number of seconds.
double parse_duration(const std::string& text);

struct ImageSize {
  int64_t height;
  int64_t width;
  bool operator==(const ImageSize&) const = default;
};

// "32" or "56x28".
ImageSize parse_image_size(const std::string& text);

struct Fold {
  int64_t number;  // From 1.
  int64_t count;
};

// "2/5"
Fold parse_fold(const std::string& text);

}  // namespace flashcaps
