#pragma once

#include <string>
#include <vector>

namespace flashcaps::data {

// Removes and returns the segmentation masks: files that are marked as such, by a suffix such as "_mask" or a folder
// such as "masks/", and that have an unmarked twin. So a class may still be called "mask".
std::vector<std::string> take_masks(std::vector<std::string>& images);

}  // namespace flashcaps::data
