#include "data/batches.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include "ops/support.h"

namespace flashcaps::data {
namespace {

// Otherwise this thread would start a team of its own, on the cores that the model is using.
void work_alone() {
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);
}

}  // namespace

Batch make_batch(std::span<const int64_t> rows, const Preprocessing& preprocessing,
                 const std::function<std::pair<Picture, int64_t>(int64_t)>& read) {
  const at::Tensor images =
      at::empty({std::ssize(rows), preprocessing.channels, preprocessing.height, preprocessing.width}, at::kFloat);
  std::vector<int64_t> labels;
  for (const int64_t row : rows) {
    const auto [picture, label] = read(row);
    images[std::ssize(labels)].copy_(preprocessing(picture));
    labels.push_back(label);
  }
  return {images, at::tensor(labels), {rows.begin(), rows.end()}};
}

Batch load_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing) {
  return make_batch(rows, preprocessing,
                    [&](int64_t row) { return std::pair(split.picture(row), int64_t{split.samples[row].label}); });
}

Batch Prefetcher::take(int64_t number, int64_t count, at::Device device) {
  Batch batch = next_.valid() ? next_.get() : Batch();
  if (!batch.images.defined() || number != next_number_) batch = load_(number);
  next_number_ = number + 1;
  if (next_number_ < count) {
    next_ = std::async(std::launch::async, [this] {
      work_alone();
      return load_(next_number_);
    });
  }
  return {ops::upload(batch.images, device), ops::upload(batch.labels, device), std::move(batch.rows)};
}

void for_each_batch(const Subset& subset, int64_t batch_size, const Preprocessing& preprocessing, at::Device device,
                    const std::function<void(const Batch&)>& visit) {
  Prefetcher batches([&](int64_t number) {
    const int64_t first = number * batch_size;
    return load_batch(*subset.split, std::span(subset.rows).subspan(first, std::min(batch_size, subset.size() - first)),
                      preprocessing);
  });
  const int64_t count = (subset.size() + batch_size - 1) / batch_size;
  for (int64_t number = 0; number < count; ++number) visit(batches.take(number, count, device));
}

}  // namespace flashcaps::data
