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

at::Tensor labels_at(const Split& split, std::span<const int64_t> rows) {
  const int64_t count = std::ssize(rows);
  at::Tensor labels = split.lists ? at::zeros({count, split.lists->classes}, at::kLong) : at::empty({count}, at::kLong);
  const int64_t width = split.lists ? split.lists->classes : 1;
  for (auto* to = labels.data_ptr<int64_t>(); const int64_t row : rows) {
    if (row < 0 || !split.lists) {
      std::fill_n(to, width, row < 0 ? -1 : split.samples[row].label);
    } else {
      for (const int32_t label : split.labels_of(split.samples[row])) to[label] = 1;
    }
    to += width;
  }
  return labels;
}

at::Tensor images_at(std::span<const int64_t> rows, const Preprocessing& preprocessing,
                     const std::function<Picture(int64_t)>& read) {
  at::Tensor images =
      at::empty({std::ssize(rows), preprocessing.channels, preprocessing.height, preprocessing.width}, at::kFloat);
  for (int64_t at = 0; at < std::ssize(rows); ++at) images[at].copy_(preprocessing(read(rows[at])));
  return images;
}

Batch load_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing) {
  return {images_at(rows, preprocessing, [&](int64_t row) { return split.picture(row); }),
          labels_at(split, rows),
          {rows.begin(), rows.end()}};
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
