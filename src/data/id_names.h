// What the name of a folder, a column or an array says of it.
#pragma once

#include <regex>
#include <string_view>

namespace flashcaps::data {

// Whether the whole name, in lower case, fits the pattern.
bool name_matches(std::string_view name, const std::regex& pattern);

// "figures", "examples"
bool is_stray_name(std::string_view name);
// "fold_0", "images_part_2"
bool is_storage(std::string_view name);
// "data", "images" and the like, which are no class.
bool is_generic(std::string_view name);

// "ClassId", "coarse_label"
bool names_classes(std::string_view name);
// "age", "sale_price"
bool names_a_measurement(std::string_view name);

// "Subject" and "lesion_id", but not "camera_id" or "patient_age".
bool names_subjects(std::string_view name);

// Whether the name of a column or an array says that it holds ids, such as "lesion_id" and "Subject".
bool names_ids(std::string_view name);

// "patient00017"
bool is_numbered_subject(std::string_view name);

}  // namespace flashcaps::data
