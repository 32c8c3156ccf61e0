// Readers of data whose targets are not classes. Each gives a catalog with its `targets`.
#pragma once

#include "data/catalog.h"
#include "data/reader/data_files.h"

namespace flashcaps::data {

// Whichever the task is: the one that the user or a model names, or else the one that the data has.
Catalog read_any_task(const io::Path& path, const ReadOptions& options);

Catalog read_numbers(const io::Path& path, ReadOptions options);
// Whether they could hardly be classes.
bool are_plainly_measured(const Targets& numbers);
// "1.5" or "1,5"; NaN for a missing value, and nothing for other text.
std::optional<float> measured_value(std::string text);

Catalog read_masks(const io::Path& path, const ReadOptions& options);
// Cuts large images into tiles, once their groups are known. It leaves other catalogs alone.
void finish_masks(Catalog& catalog);
// The names are for the message.
void require_size_of_mask(const std::string& image, const ImageSize& size, const std::string& mask,
                          const ImageSize& own);
// Whether its images lie in folders that could not be classes.
bool has_only_storage_folders(const Catalog& catalog);

// Whether the only folder to train on is named for good images.
bool has_only_good_images(const io::Path& path);
Catalog read_anomalies(const io::Path& path, const ReadOptions& options);

// A folder's images, and for each its mask's path or nothing.
struct MaskedImages {
  std::vector<std::string> images, masks;
  int64_t lone_masks = 0;
};
MaskedImages pair_with_masks(DataFiles& files, const std::string& part_of_paths);

// The files' own values, with soft edges made hard. An empty path gives an empty mask.
struct MaskFiles {
  std::vector<Mask> masks;
  std::string palette;
  bool were_soft = false;
};
MaskFiles read_mask_files(const io::Path& root, const std::vector<std::string>& paths);

}  // namespace flashcaps::data
