// When two labels are one class.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace flashcaps::data {

// A name in the form in which names are compared.
std::string comparable(const std::string& name);

// Nothing unless the whole text is a finite number.
std::optional<double> numeric_value(const std::string& text);

// "3" for "3", "003", "3.0", "3,0", "3.00e+00" and a full-width 3. Nothing for "1,000", which may be a thousand.
std::optional<std::string> whole_number(const std::string& label);

// What each of one source's labels is called once equal numbers are merged. That happens only if all are whole numbers.
std::vector<std::string> with_numbers_merged(const std::vector<std::string>& labels);

// The position of each name among the `known` of another source, by its text or else as an equal number; -1 if none.
std::vector<int64_t> match_labels(const std::vector<std::string>& names, const std::vector<std::string>& known);

// Numbers by their value, then words.
bool in_natural_order(const std::string& first, const std::string& second);

}  // namespace flashcaps::data
