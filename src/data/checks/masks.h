// Finds the segmentation masks among the images, so that they are not taken for more of them.
#pragma once

#include <set>

#include "io/files.h"

namespace flashcaps::data {

// Files of one folder whose names differ only in their numbers: "scans/*_mask.png" for "scans/17_mask.png".
std::string kind_of_file(std::string_view path);

bool is_mask_word(std::string_view word);
// By such a word, as a folder or at the end of its name.
bool is_marked_as_mask(std::string_view path);
// What twins share: "01" for "a/img01_test.tif" and "b/01_manual1.gif". A name without a number stays whole.
std::string_view shared_name(std::string_view path);

struct Masks {
  std::set<std::string> kinds;
  // Of each kind that only its flat pixels give away, one mask and its photograph.
  std::vector<std::pair<std::string, std::string>> by_pixels;
};

// A mask has a twin of its name. It is marked, by a suffix such as "_mask" or a folder such as "masks/", where the twin
// is not; or, unless `by_names_only`, it has a few flat levels where the twin is a photograph.
Masks find_masks(const io::Path& root, const std::vector<std::string>& images, bool by_names_only);

}  // namespace flashcaps::data
