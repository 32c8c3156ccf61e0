#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace flashcaps {

// One key that users can set. A null `preset` makes it optional.
struct Setting {
  enum class Kind : uint8_t { kInteger, kNumber, kSwitch, kChoice, kText };

  // What another setting must be, or must not be. It holds where the schema lacks that setting.
  struct Condition {
    std::string other;
    Json value;
    bool equal;
  };

  std::string name;
  Kind kind;
  Json preset;
  std::string help;
  double least = 0;
  double most = 0;
  std::vector<std::string> choices;
  std::vector<Condition> conditions;  // It acts as meant only if all hold.
  std::string harm;                   // What it does if they do not; empty if it then does nothing.

  Setting only_with(std::string other, Json value, std::string harm = "") &&;
  Setting not_with(std::string other, Json value) &&;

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

// The schema, with this condition on each of its settings.
Schema only_with(const std::string& other, const Json& value, Schema schema);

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

  // Why a setting cannot act as meant beside the others, if it cannot.
  std::optional<std::string> obstacle_to(const Setting& setting) const;

  const Schema& schema() const { return schema_; }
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
