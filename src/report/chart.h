// Lays out a line chart, which templates/chart.html then draws.
#pragma once

#include <vector>

#include "base/json.h"

namespace flashcaps::report {

struct Line {
  std::string name;  // Lines of one name share a colour.
  std::vector<double> steps;
  std::vector<double> values;  // NaN is left out.
};

// Appends to `charts`, unless there is no point to draw.
void add_chart(Json& charts, const std::string& title, const std::vector<Line>& lines, bool as_percent = false);

}  // namespace flashcaps::report
