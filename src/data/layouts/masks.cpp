#include "data/layouts/masks.h"

#include <set>
#include <unordered_set>

#include "base/text.h"

namespace flashcaps::data {
namespace {

bool is_mask_word(std::string_view word) {
  static const std::set<std::string, std::less<>> words{
      "mask",        "masks",        "map",    "maps",    "seg",   "segmentation", "segmentations", "gt",
      "groundtruth", "ground_truth", "trimap", "trimaps", "label", "labels",       "annotations"};
  return words.contains(word);
}

struct Twin {
  std::string key;  // The path without its marks, its extension and any folder called "images".
  bool is_marked = false;
};

Twin twin_of(const std::string& path) {
  Twin twin;
  const std::string lower = lower_case(path);
  std::string_view rest = lower;
  for (size_t slash = 0; (slash = rest.find('/')) != std::string_view::npos; rest.remove_prefix(slash + 1)) {
    const std::string_view folder = rest.substr(0, slash);
    twin.is_marked |= is_mask_word(folder);
    if (!is_mask_word(folder) && folder != "images" && folder != "image" && folder != "img" && folder != "imgs")
      twin.key += rest.substr(0, slash + 1);
  }
  const std::string_view stem = rest.substr(0, rest.rfind('.'));
  // "scan_mask" and "scan_mask_2"
  const std::string_view unnumbered = stem.substr(0, stem.find_last_not_of("0123456789_") + 1);
  const size_t separator = unnumbered.find_last_of("_-. ");
  const bool has_suffix = separator != std::string_view::npos && is_mask_word(unnumbered.substr(separator + 1));
  twin.is_marked |= has_suffix;
  twin.key += has_suffix ? stem.substr(0, separator) : stem;
  return twin;
}

}  // namespace

std::vector<std::string> take_masks(std::vector<std::string>& images) {
  std::vector<std::string> masks;
  if (std::ranges::none_of(images, [](const std::string& path) { return twin_of(path).is_marked; })) return masks;
  std::unordered_set<std::string> unmarked;
  for (const std::string& path : images) {
    if (Twin twin = twin_of(path); !twin.is_marked) unmarked.insert(std::move(twin.key));
  }
  std::erase_if(images, [&](const std::string& path) {
    const Twin twin = twin_of(path);
    const bool is_mask = twin.is_marked && unmarked.contains(twin.key);
    if (is_mask) masks.push_back(path);
    return is_mask;
  });
  return masks;
}

}  // namespace flashcaps::data
