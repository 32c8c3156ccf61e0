#pragma once

#include "base/json.h"

namespace flashcaps::tasks {

// The scores of a task whose answers are no classes.
struct Figures {
  struct Figure {
    std::string name;
    std::string of;  // A class or a column; empty for all of them.
    std::optional<double> value;
    std::optional<std::array<double, 2>> interval;  // At 95%.

    // For people: "mean IoU", "0.712" and "0.690 to 0.731".
    std::string title() const;
    std::string value_text() const;
    std::string interval_text() const;
  };

  std::string task;
  int64_t count = 0;
  std::vector<Figure> all;

  // Of those that are of all classes or columns.
  std::optional<double> named(const std::string& name) const;
};
// NAME and NAME_interval for each; those of one class or column are in the rows of "per_output".
void to_json(Json& json, const Figures& figures);

}  // namespace flashcaps::tasks
