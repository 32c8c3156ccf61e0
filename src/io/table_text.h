// Tables in other forms than CSV, rewritten as CSV so that one reader serves all.
#pragma once

#include <functional>
#include <string>

namespace flashcaps::io {

using NamesImage = std::function<bool(const std::string&)>;

// A list with spaces between its columns, line for line. A path may have spaces in it, and so may the label after it,
// unless `keeps_columns` and all rows have as many words. `exists` tells whether there is an image of some name.
std::string list_as_csv(std::string_view text, const NamesImage& exists, bool keeps_columns);

// A header, and then a row for each line of JSON Lines. `name` is for messages.
std::string json_lines_as_csv(std::string_view text, const std::string& name);

// The same for a JSON file that holds a list of records or of rows, or an object from paths to labels or records. Any
// of these may lie within an object.
std::string json_as_csv(std::string_view text, const std::string& name);

// The labels in a cell such as {"choices": ["a", "b"]}, which labelling tools write. Other text stays as it is.
std::string without_json_wrapping(const std::string& cell);

}  // namespace flashcaps::io
