#include "data/checks/masks.h"

#include <ATen/ATen.h>

#include <ranges>
#include <unordered_set>

#include "base/text.h"
#include "io/image.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

constexpr const char* kBetweenWords = "_-. ";

struct Marks {
  std::string unmarked;  // The path without them, its extension and any folder called "images".
  size_t suffix = 0;     // The length of the one in its name, with the extension.
  bool has_any = false;
};

Marks marks_of(std::string_view path) {
  Marks marks;
  const std::string lower = lower_case(std::string(path));
  std::string_view rest = lower;
  for (size_t slash = 0; (slash = rest.find('/')) != std::string_view::npos; rest.remove_prefix(slash + 1)) {
    const std::string_view folder = rest.substr(0, slash);
    marks.has_any |= is_mask_word(folder);
    if (!is_mask_word(folder) && folder != "images" && folder != "image" && folder != "img" && folder != "imgs")
      marks.unmarked += rest.substr(0, slash + 1);
  }
  std::string_view stem = rest.substr(0, rest.rfind('.'));
  // "scan_mask" and "scan_mask_2"
  const std::string_view unnumbered = stem.substr(0, stem.find_last_not_of("0123456789_") + 1);
  const size_t separator = unnumbered.find_last_of(kBetweenWords);
  if (separator != std::string_view::npos && is_mask_word(unnumbered.substr(separator + 1))) {
    stem = stem.substr(0, separator);
    marks.has_any = true;
  }
  marks.unmarked += stem;
  marks.suffix = rest.size() - stem.size();
  return marks;
}

// How an image's grey levels are spread.
struct Levels {
  ImageSize size{};
  int64_t count = 0;           // That nine in ten pixels have. The rest may be smooth edges. 0 if it cannot be read.
  double commonest_share = 1;  // Of the pixels.
  double flat_share = 0;       // Of the pixels, which have their neighbour's level.
};

// Levels that are closer than `step`, of 255, count as one.
Levels levels_of(const io::Path& file, int step) {
  constexpr int64_t kSampledRows = 32;
  try {
    const io::Image image = io::read_image(file, 0);
    const at::Tensor& pixels = image.pixels;
    at::Tensor grey = pixels.slice(0, 0, std::nullopt, pixels.size(0) / kSampledRows + 1).to(at::kFloat).mean(2);
    if (step > 1) grey = (grey / step).round();
    const at::Tensor counts = std::get<2>(at::_unique2(grey, false, false, true));
    const at::Tensor shares = std::get<0>(counts.sort(0, true)).to(at::kDouble) / grey.numel();
    return {image.full_size, (shares.cumsum(0) < 0.9).sum().item<int64_t>() + 1, shares[0].item<double>(),
            (grey.diff() == 0).to(at::kFloat).mean().item<double>()};
  } catch (const Error&) {
    return {};
  }
}

using FilesByName = std::unordered_map<std::string_view, std::vector<std::string_view>>;

// The photograph that a mask belongs to; empty if it is no mask.
std::string_view photograph_of(const io::Path& root, std::string_view mask, const FilesByName& by_name) {
  // More namesakes are images that each folder numbers anew, so then a twin must be in the mask's own folder.
  constexpr size_t kMostTwins = 8;
  const std::vector<std::string_view>& namesakes = by_name.at(shared_name(mask));
  const std::string_view folder = mask.substr(0, namesakes.size() > kMostTwins ? mask.rfind('/') + 1 : 0);
  std::vector<std::string_view> twins;
  for (auto at = std::ranges::lower_bound(namesakes, folder); at != namesakes.end() && at->starts_with(folder); ++at) {
    if (*at != mask && twins.size() < kMostTwins) twins.push_back(*at);
  }
  if (twins.empty()) return {};
  // JPEG blurs the levels, so only black and white can be told there.
  const bool is_lossy = io::extension_of(mask).starts_with(".jp");
  const Levels own = levels_of(root / mask, is_lossy ? 32 : 1);
  if (!(own.flat_share >= 0.7) || own.count > (is_lossy ? 2 : 40) || (is_lossy && own.commonest_share > 0.995))
    return {};
  // The nearest first. A drawing has many levels too, but is mostly background.
  std::ranges::stable_sort(twins, std::greater(), [&](auto twin) { return std::ranges::mismatch(mask, twin).in1; });
  const auto found = std::ranges::find_if(twins, [&](std::string_view twin) {
    const Levels other = levels_of(root / twin, 1);
    const bool is_as_flat = is_lossy && levels_of(root / twin, 32).count <= 2;
    const bool is_drawing = other.commonest_share > 0.6 && other.count < 100;
    return other.size == own.size && other.count >= std::max<int64_t>(16, 4 * own.count) && !is_drawing && !is_as_flat;
  });
  return found == twins.end() ? "" : *found;
}

}  // namespace

bool is_mask_word(std::string_view word) {
  static const std::set<std::string_view> words{"mask",         "masks",         "map",   "maps",        "seg",
                                                "segmentation", "segmentations", "gt",    "groundtruth", "ground_truth",
                                                "trimap",       "trimaps",       "label", "labels",      "annotations"};
  return words.contains(word);
}

std::string_view shared_name(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  const std::string_view stem = name.substr(0, name.size() - marks_of(name).suffix);
  size_t end = stem.size();
  for (size_t at = 0; end > 0 && (at = stem.find_last_of(kBetweenWords, end - 1)) != std::string_view::npos; end = at) {
    // A word may end in one digit.
    const std::string_view word = stem.substr(at + 1, end - at - 1);
    if (word.size() < 2 || has_digit(word.substr(0, word.size() - 1))) break;
  }
  const size_t start = stem.find_first_of("0123456789");
  return start < end ? stem.substr(start, end - start) : stem;
}

bool is_marked_as_mask(std::string_view path) { return marks_of(path).has_any; }

std::string kind_of_file(std::string_view path) {
  const std::string_view shared = shared_name(path);
  return fmt::format("{}*{}", std::string_view(path.begin(), shared.begin()),
                     std::string_view(shared.end(), path.end()));
}

Masks find_masks(const io::Path& root, const std::vector<std::string>& images, bool by_names_only) {
  std::unordered_set<std::string> unmarked;
  std::map<std::string, std::vector<std::string_view>> by_kind;
  FilesByName by_name;
  by_name.reserve(images.size());
  const bool any_is_marked =
      std::ranges::any_of(images, [](const std::string& path) { return marks_of(path).has_any; });
  for (const std::string& path : images) {
    if (any_is_marked && !marks_of(path).has_any) unmarked.insert(marks_of(path).unmarked);
    by_kind[kind_of_file(path)].push_back(path);
    by_name[shared_name(path)].push_back(path);
  }
  const auto is_marked_twin = [&](std::string_view path) {
    const Marks marks = marks_of(path);
    return marks.has_any && unmarked.contains(marks.unmarked);
  };
  Masks masks;
  for (const auto& [kind, files] : by_kind) {
    if (any_is_marked && 2 * std::ranges::count_if(files, is_marked_twin) >= std::ssize(files))
      masks.kinds.insert(kind);
    if (masks.kinds.contains(kind) || by_names_only) continue;
    const std::array samples{files.front(), files[files.size() / 2], files.back()};
    std::string_view photograph;
    const auto is_mask = [&](std::string_view file) {
      return !(photograph = photograph_of(root, file, by_name)).empty();
    };
    if (!std::ranges::all_of(samples, is_mask)) continue;
    masks.kinds.insert(kind);
    masks.by_pixels.emplace_back(samples.back(), photograph);
  }
  return masks;
}

}  // namespace flashcaps::data
