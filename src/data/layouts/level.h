// What the folders at one depth of a tree of images are, as far as their names and contents tell.
#pragma once

#include <map>
#include <set>

#include "data/hints.h"

namespace flashcaps::data {

struct Folder {
  int64_t images = 0;  // At any depth.
  std::set<std::string_view> subfolders;
  std::set<std::string_view> inner_folders;  // Those of its subfolders.
};
using Level = std::map<std::string_view, Folder>;

enum class Answer : uint8_t { kNo, kMaybe, kYes };

// Small folders of figures or examples beside the data.
std::set<std::string_view> strays(const Level& level);

// Whether its largest folder holds the whole data set.
Answer is_wrapping(const Level& level);
std::string_view largest(const Level& level);

// Empty if they are no splits. "train" is also a vehicle, so a name alone does not decide.
std::map<std::string_view, Role> splits_among(const Level& level);
// CLASS/train and CLASS/test
bool hold_their_own_splits(const Level& level);

// "fold_0", "images_part_2": they only store images.
bool are_storage(const Level& level);
// Whether they are folds, batches or patients, whose subfolders are the classes.
Answer are_parts(const Level& level);

}  // namespace flashcaps::data
