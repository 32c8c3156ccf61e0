// Lists as programs write them into a cell: ['a', 'b'], [1 2], ("a",) and {a,"b c"}.
#pragma once

#include <string>
#include <vector>

namespace flashcaps::data {

// One cell can be unclear, as [hill top] is, so the cells of a column are read together.
class BracketedLists {
 public:
  // With `expects_lists`, an image is known to have any number of labels.
  BracketedLists(const std::vector<std::string>& cells, bool expects_lists);

  bool is_list(const std::string& cell) const;
  // Throws for a part that stands for a missing value.
  std::vector<std::string> parts(const std::string& list) const;

 private:
  bool are_ranges_ = false;
  bool are_sql_arrays_ = false;
  bool has_commas_ = false;
};

}  // namespace flashcaps::data
