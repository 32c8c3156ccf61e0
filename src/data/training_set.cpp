#include "data/training_set.h"

#include <ATen/ATen.h>

namespace flashcaps::data {
namespace {

// Of an epoch, the least that is labelled. With fewer, most batches would teach the classes nothing.
constexpr double kLeastLabelledShare = 0.25;

std::map<int32_t, std::vector<int64_t>> by_class(const Split& split, const std::vector<int64_t>& rows) {
  std::map<int32_t, std::vector<int64_t>> classes;
  for (const int64_t row : rows) classes[split.samples[row].label].push_back(row);
  return classes;
}

// As many rows as the subset has.
std::vector<int64_t> labelled_order(const Subset& subset, bool balanced, const Random& random) {
  std::vector<int64_t> shuffled = random.shuffled(subset.rows);
  if (!balanced) return shuffled;
  const auto classes = by_class(*subset.split, shuffled);
  // The classes take turns. A small one comes round again, and a large one shows other images in the next epoch.
  std::vector<int64_t> order;
  for (size_t turn = 0; order.size() < shuffled.size(); ++turn) {
    for (const auto& [label, rows] : classes) order.push_back(rows[turn % rows.size()]);
  }
  order = random["balanced"].shuffled(order);
  order.resize(shuffled.size());
  return order;
}

}  // namespace

std::vector<int64_t> TrainingSet::epoch_order(bool balanced, const Random& random) const {
  std::vector<int64_t> order = labelled_order(labelled, balanced, random);
  if (labelled.size() == size()) return order;
  const auto least = static_cast<int64_t>(kLeastLabelledShare * static_cast<double>(size()));
  for (int64_t at = 0; !order.empty() && std::ssize(order) < least; ++at) order.push_back(order[at]);
  std::vector<int64_t> others = label_hidden.rows;
  for (const int64_t row : extra.rows) others.push_back(labelled.split->size() + row);
  others = random["unlabelled"].shuffled(others);
  others.resize(size() - order.size());
  order.insert(order.end(), others.begin(), others.end());
  return random["mixed"].shuffled(order);
}

Batch TrainingSet::load(std::span<const int64_t> numbers, const Preprocessing& preprocessing) const {
  const Split& main = *labelled.split;
  Batch batch = labels_of(numbers);
  batch.images = packed_images(numbers, preprocessing, [&](int64_t number) {
    return number >= main.size() ? extra.split->picture(number - main.size()) : main.picture(number);
  });
  return batch;
}

Batch TrainingSet::labels_of(std::span<const int64_t> numbers) const {
  std::vector<int64_t> rows(numbers.begin(), numbers.end());
  for (int64_t& row : rows) {
    if (row >= labelled.split->size() || std::ranges::binary_search(label_hidden.rows, row)) row = -1;
  }
  return {at::empty({std::ssize(numbers), 0}), labels_at(*labelled.split, rows), {numbers.begin(), numbers.end()}};
}

TrainingSet keep_labels(const Subset& images, double fraction, int64_t seed) {
  TrainingSet set{{images.split}, {images.split}};
  for (const auto& [label, rows] : by_class(*images.split, Random(seed)["labels"].shuffled(images.rows))) {
    const int64_t kept = label < 0 || fraction == 0
                             ? 0
                             : std::max<int64_t>(1, std::llround(fraction * static_cast<double>(rows.size())));
    for (int64_t at = 0; at < std::ssize(rows); ++at)
      (at < kept ? set.labelled : set.label_hidden).rows.push_back(rows[at]);
  }
  std::ranges::sort(set.labelled.rows);
  std::ranges::sort(set.label_hidden.rows);
  return set;
}

}  // namespace flashcaps::data
