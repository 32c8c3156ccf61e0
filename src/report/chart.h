// Lays out a line chart, which templates/plot.svg then draws.
#pragma once

#include <vector>

#include "base/json.h"

namespace flashcaps::report {

struct Line {
  std::string name;  // Lines of one name share a colour.
  std::vector<double> x;
  std::vector<double> y;  // NaN is left out.
};

struct Axes {
  std::string x = "step";
  std::string y;
  bool y_in_percent = false;
  bool are_shares = false;  // Both run from 0 to 1.
  bool has_diagonal = false;
  bool is_scatter = false;  // Points alone, and both axes have one range.
};

// Appends to `charts`, unless there is no point to draw.
void add_chart(Json& charts, const std::string& title, const std::vector<Line>& lines, const Axes& axes = Axes());

}  // namespace flashcaps::report
