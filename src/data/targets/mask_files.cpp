// Finds each image's mask, and reads it.
#include <ATen/ATen.h>

#include <mutex>
#include <regex>
#include <set>

#include "base/progress.h"
#include "base/text.h"
#include "data/targets/readers.h"
#include "io/mask_file.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

// How well two paths agree: in their split, in their file's name, and in their folders.
auto likeness_of_paths(const io::Path& mask, const io::Path& image) {
  const auto split_of = [](const io::Path& path) {
    static const std::regex suffix("[_-]?(annot\\w*|masks?|labels?|gt)/", std::regex::icase);
    return role_in_path(std::regex_replace(path.string(), suffix, "/"));
  };
  const io::Path folder = mask.parent_path();
  int64_t shared = 0;
  for (const io::Path& part : image.parent_path()) shared += std::ranges::count(folder, part);
  const std::string stem = lower_case(image.stem());
  return std::tuple(
      split_of(mask).value_or(Role::kUnused) == split_of(image).value_or(Role::kUnused) || !split_of(mask),
      lower_case(mask.stem()).starts_with(stem) ? stem.size() : 0, shared);
}

at::Tensor codes_of(const at::Tensor& values) {
  if (values.size(2) == 1) return values.squeeze(2);
  at::Tensor codes = values.new_empty({values.size(0), values.size(1)});
  const int32_t* rgb = values.const_data_ptr<int32_t>();
  for (int32_t& code : std::span(codes.data_ptr<int32_t>(), codes.numel())) {
    code = rgb[0] == rgb[1] && rgb[1] == rgb[2] ? rgb[0] : kColour + (rgb[0] << 16 | rgb[1] << 8 | rgb[2]);
    rgb += 3;
  }
  return codes;
}

// Black and white masks that were smoothed or saved as JPEG have many greys, which are rare or nearly black or white.
bool are_soft(const std::vector<Mask>& masks) {
  constexpr size_t kMostClasses = 24;
  std::set<int32_t> values;
  double pixels = 0, grey = 0;
  for (const Mask& mask : masks) {
    for (const auto [length, value] : mask.runs) {
      values.insert(value);
      pixels += length;
      grey += value > 32 && value < 224 ? length : 0;
    }
  }
  return values.size() > kMostClasses && *values.rbegin() == 255 && values.contains(254) && grey < 0.1 * pixels;
}

}  // namespace

MaskedImages pair_with_masks(DataFiles& files, const std::string& part_of_paths) {
  MaskedImages found;
  std::vector<std::string> masks;
  std::unordered_multimap<std::string_view, size_t> by_name;
  for (const std::string& path : files.images()) {
    const bool is_of_masks = files.masks().kinds.contains(kind_of_file(path)) || is_marked_as_mask(path);
    if (part_of_paths.empty() ? is_of_masks : path.find(part_of_paths) != std::string::npos) {
      masks.push_back(path);
    } else if (!is_of_masks) {
      by_name.emplace(shared_name(path), found.images.size());
      found.images.push_back(path);
    }
  }
  found.masks.resize(found.images.size());
  for (const std::string& mask : masks) {
    const auto [first, end] = by_name.equal_range(shared_name(mask));
    std::vector<std::pair<decltype(likeness_of_paths("", "")), size_t>> ranked;
    for (const auto& [name, image] : std::ranges::subrange(first, end))
      ranked.emplace_back(likeness_of_paths(mask, found.images[image]), image);
    std::ranges::sort(ranked, std::greater());
    if (ranked.empty() || !std::get<0>(ranked[0].first)) {
      ++found.lone_masks;
      continue;
    }
    const size_t image = ranked[0].second;
    if (ranked.size() > 1 && ranked[0].first == ranked[1].first)
      throw Error("the mask {} could be of {} or of {}", mask, found.images[image], found.images[ranked[1].second]);
    if (!found.masks[image].empty()) {
      throw Error("{} has two masks, {} and {}; name a part of the right ones' paths with --set labels_key=TEXT",
                  found.images[image], found.masks[image], mask);
    }
    found.masks[image] = mask;
  }
  return found;
}

MaskFiles read_mask_files(const io::Path& root, const std::vector<std::string>& paths) {
  MaskFiles read{std::vector<Mask>(paths.size())};
  std::vector<std::string> palettes(paths.size());
  Progress progress("reading mask", 0, std::ssize(paths), 1);
  std::mutex mutex;
  int64_t done = 0;
  ops::parallel_for(std::ssize(paths), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      if (paths[at].empty()) continue;
      const io::MaskPixels pixels = io::read_mask(root / paths[at]);
      read.masks[at] = Mask::of(codes_of(pixels.values));
      read.masks[at].name = paths[at];
      palettes[at] = pixels.palette;
      const std::scoped_lock lock(mutex);
      progress.advance(++done);
    }
  });

  // An index means the same in every file only if they share a palette. Some programs give each file its own.
  for (const std::string& palette : palettes)
    read.palette = palette.size() > read.palette.size() ? palette : read.palette;
  const bool is_shared =
      std::ranges::all_of(palettes, [&](const std::string& of) { return read.palette.starts_with(of); });
  for (size_t at = 0; at < paths.size() && !is_shared; ++at) {
    for (Mask::Run& run : read.masks[at].runs) {
      if (3 * static_cast<size_t>(run.value) + 3 > palettes[at].size()) continue;
      const auto* rgb = reinterpret_cast<const uint8_t*>(&palettes[at][size_t{3} * run.value]);
      run.value = mask_value(fmt::format("#{:02x}{:02x}{:02x}", rgb[0], rgb[1], rgb[2])).value();
    }
  }
  if (!is_shared) read.palette.clear();

  read.were_soft = are_soft(read.masks);
  for (Mask& mask : read.masks) {
    for (Mask::Run& run : mask.runs) run.value = !read.were_soft ? run.value : run.value < 128 ? 0 : 255;
  }
  return read;
}

}  // namespace flashcaps::data
