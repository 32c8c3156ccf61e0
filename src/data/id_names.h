// Names that speak of ids.
#pragma once

#include <string_view>

namespace flashcaps::data {

// "Subject" and "lesion_id", but not "camera_id" or "patient_age".
bool names_subjects(std::string_view name);

// Whether the name of a column or an array says that it holds ids, such as "lesion_id" and "Subject".
bool names_ids(std::string_view name);

// "patient00017"
bool is_numbered_subject(std::string_view name);

}  // namespace flashcaps::data
