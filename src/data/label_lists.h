// Several labels an image. While data is read, such a list is one label of the catalog, with kJoint before each part.
#pragma once

#include "data/catalog.h"

namespace flashcaps::data {

inline constexpr char kJoint = '\x1f';

inline bool is_joined(const std::string& label) { return label.starts_with(kJoint); }
// Sorted and without repeats, so that equal sets are equal text. A part may be joined itself.
std::string joined(const std::vector<std::string>& parts);
// A label that is not joined is its only part.
std::vector<std::string> parts_of(const std::string& label);

// Whether the cell is several of these names, with the separator between them.
bool is_list_of(const std::set<std::string>& names, const std::string& cell, char separator);
// "--set label_separator=space"
std::string separator_setting(char separator);

// Splits the labels that are lists. If there are any, all labels become joined ones, and the catalog has a separator.
// Throws if it is not clear whether they are. The names of columns are never lists.
void find_label_lists(Catalog& catalog, const ReadOptions& options, bool are_column_names = false);

}  // namespace flashcaps::data
