// Other forms of a table, rewritten as CSV with a row for each line.
#pragma once

#include <string>

namespace flashcaps::data {

// Lines of words between spaces: "cats/my cat.png 3", or with the label first. A path may itself have spaces.
std::string list_as_csv(std::string_view text);

// A JSON object in each line. The CSV starts with a header of their keys. `name` is for messages.
std::string json_lines_as_csv(std::string_view text, const std::string& name);

}  // namespace flashcaps::data
