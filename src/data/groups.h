// Finds the groups that the data does not name as such: images of one patient, say, which a split must not part.
#pragma once

#include "data/catalog.h"

namespace flashcaps::data {

// Ends a message about groups.
inline constexpr const char* kUngroupAdvice = "--set groups_key=none ignores the groups";

// Gives the images the groups that the user's group_pattern finds in their paths, or else the model's.
void apply_group_pattern(Catalog& catalog, const ReadOptions& options);

// Gives a catalog without groups those of its likeliest ids or subfolders, if any will do.
void infer_groups(Catalog& catalog);

}  // namespace flashcaps::data
