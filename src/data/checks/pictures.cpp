#include "data/checks/checks.h"

namespace flashcaps::data {
namespace {

std::vector<const Sample*> samples_of(const Dataset& dataset) {
  std::vector<const Sample*> samples(dataset.size());
  for (const auto& [name, split] : dataset.splits) {
    for (const Sample& sample : split.samples) samples[sample.number] = &sample;
  }
  return samples;
}

std::string harm_by_transparency(const Dataset& dataset, const std::vector<const Sample*>& samples, Catalog& catalog) {
  constexpr int64_t kImagesToOneBlank = 20;
  const auto those = [&](io::Alpha alpha) {
    return samples | std::views::filter([=](const Sample* sample) { return sample->facts().alpha == alpha; });
  };
  if (auto bands = those(io::Alpha::kVeils); 2 * std::ranges::distance(bands) > std::ssize(samples)) {
    return fmt::format(
        "the last band of {} and most others is marked as transparency, but is hardly ever opaque or clear; if it is a "
        "measurement, save the images as .npy files, or as TIFF with that band unspecified",
        dataset.name_of(*bands.front()));
  }
  auto blank = those(io::Alpha::kHidesAll);
  if (blank.empty()) return "";
  std::string cause = fmt::format(
      "transparency leaves nothing to see in {} images, such as {}, since they are shown on white; save them on a "
      "background that shows them",
      std::ranges::distance(blank), dataset.name_of(*blank.front()));
  if (kImagesToOneBlank * std::ranges::distance(blank) >= std::ssize(samples)) return cause;
  catalog.warnings.push_back(cause);
  return "";
}

// The same pixels, or one picture at two sizes. A mirrored or darker copy may rightly be of another class.
std::string pictures_in_two_classes(const Dataset& dataset, const std::vector<const Sample*>& samples,
                                    Catalog& catalog) {
  constexpr int64_t kLeastShared = 5;
  const auto have_one_size = [](const Sample* one, const Sample* other) {
    return one->facts().height + one->facts().width == other->facts().height + other->facts().width;
  };
  const bool sizes_differ = std::ranges::adjacent_find(samples, std::not_fn(have_one_size)) != samples.end();
  std::unordered_map<uint64_t, const Sample*> by_digest;
  std::vector<int64_t> sizes(dataset.classes.size());
  std::map<std::pair<int32_t, int32_t>, std::set<const Sample*>> shared;
  std::vector<std::pair<const Sample*, const Sample*>> pairs;
  for (const Sample* sample : samples) {
    ++sizes[sample->label];
    const Sample* twin = by_digest.try_emplace(sample->facts().digest, sample).first->second;
    if (twin == sample && sizes_differ && !have_one_size(sample, samples[dataset.copy_sets()[sample->number]]))
      twin = samples[dataset.copy_sets()[sample->number]];
    if (twin->label == sample->label) continue;
    shared[{twin->label, sample->label}].insert(twin);
    pairs.emplace_back(twin, sample);
  }
  if (pairs.empty()) return "";
  const auto example = [&](const auto& pair) {
    return fmt::format("{} and {}", dataset.name_of(*pair.first), dataset.name_of(*pair.second));
  };
  for (const auto& pair : pairs) {
    const auto [first, second] = std::pair(pair.first->label, pair.second->label);
    const int64_t count = std::ssize(shared.at({first, second}));
    if (count >= kLeastShared && 4 * count >= 3 * std::min(sizes[first], sizes[second])) {
      return fmt::format(
          "the classes {} and {} hold the same pictures, such as {}; keep one copy of each, or list an image's several "
          "labels in a table",
          dataset.classes[first], dataset.classes[second], example(pair));
    }
  }
  catalog.warnings.push_back(
      fmt::format("{} pictures are in two classes, such as {}", pairs.size(), example(pairs.front())));
  return "";
}

}  // namespace

std::string refute_pictures(const Dataset& dataset, Catalog& catalog, const ReadOptions& options) {
  const std::vector<const Sample*> samples = samples_of(dataset);
  const std::string cause = harm_by_transparency(dataset, samples, catalog);
  // Arrays have no folders to mistake, and a model has settled its classes.
  const bool may_be_mistaken = dataset.sources.front().folder && dataset.classes.size() > 1 &&
                               !dataset.has_several_labels() && options.model_classes.empty();
  return cause.empty() && may_be_mistaken ? pictures_in_two_classes(dataset, samples, catalog) : cause;
}

}  // namespace flashcaps::data
