#include "data/batches.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include "ops/support.h"

namespace flashcaps::data {
namespace {

// A team of threads pays only for large images, and only on cores that the model is not using.
int threads_to_load(const Batch& like, at::Device device) {
  constexpr int64_t kLargeImage = 3 * 96 * 96;
  const bool is_large = like.images.numel() >= kLargeImage * std::ssize(like.rows);
  return is_large && !device.is_cpu() ? at::get_num_threads() : 1;
}

// A GPU takes a step on small images in about the time that a thread needs to start, so one thread loads several.
int64_t batches_to_load(const Batch& like, at::Device device) {
  constexpr int64_t kValuesAtOnce = 1 << 23;
  return device.is_cpu() ? 1 : std::clamp<int64_t>(kValuesAtOnce / std::max<int64_t>(1, like.images.numel()), 1, 16);
}

Batch packed_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing) {
  return {packed_images(rows, preprocessing, [&](int64_t row) { return split.picture(row); }),
          labels_at(split, rows),
          {rows.begin(), rows.end()}};
}

Batch on_device(Batch packed, at::Device device) {
  at::Tensor images = ops::upload(packed.images, device);
  if (images.scalar_type() == at::kByte) {
    const at::Tensor planes = images.permute({0, 3, 1, 2});
    images = planes.new_empty(planes.sizes(), at::kFloat).copy_(planes).div_(UINT8_MAX);
  }
  return {images, ops::upload(packed.labels, device), std::move(packed.rows)};
}

}  // namespace

at::Tensor labels_at(const Split& split, std::span<const int64_t> rows) {
  const int64_t count = std::ssize(rows);
  if (split.targets && split.targets->are_learnt()) {
    std::vector<int32_t> lists(count);
    std::ranges::transform(rows, lists.begin(), [&](int64_t row) { return split.samples[row].list; });
    return split.targets->batch(lists);
  }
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

at::Tensor packed_images(std::span<const int64_t> rows, const Preprocessing& preprocessing,
                         const std::function<Picture(int64_t)>& read) {
  const Geometry geometry = preprocessing.geometry();
  const std::array shape{preprocessing.height, preprocessing.width, preprocessing.channels};
  std::vector<Picture> pictures(rows.size());
  std::ranges::transform(rows, pictures.begin(), read);
  ops::parallel_for(std::ssize(rows), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) pictures[at].pixels = geometry.fit(pictures[at].pixels);
  });
  std::vector<at::Tensor> bytes;
  for (const Picture& picture : pictures) {
    if (picture.facts.depth == Depth::k8Bit && picture.pixels.sizes().equals(shape)) bytes.push_back(picture.pixels);
  }
  if (!rows.empty() && bytes.size() == rows.size()) return at::cat(bytes).unflatten(0, {-1, shape[0]});
  at::Tensor images =
      at::empty({std::ssize(rows), preprocessing.channels, preprocessing.height, preprocessing.width}, at::kFloat);
  for (int64_t at = 0; at < std::ssize(rows); ++at) images[at].copy_(preprocessing(pictures[at]));
  return images;
}

Batch load_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing) {
  return on_device(packed_batch(split, rows, preprocessing), at::kCPU);
}

Batch Prefetcher::take(int64_t number, int64_t count, at::Device device) {
  if (next_.valid() && (ready_.empty() || number != next_number_)) ready_ = next_.get();
  if (ready_.empty() || number != next_number_) ready_ = {load_(number)};
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  next_number_ = number + 1;
  const int64_t first = next_number_ + std::ssize(ready_);
  if (!next_.valid() && first < count) {
    const int64_t end = std::min(count, first + batches_to_load(batch, device));
    next_ = std::async(std::launch::async, [=, this, threads = threads_to_load(batch, device)] {
      at::internal::lazy_init_num_threads();
      omp_set_num_threads(threads);
      std::deque<Batch> loaded;
      for (int64_t at = first; at < end; ++at) loaded.push_back(load_(at));
      return loaded;
    });
  }
  return on_device(std::move(batch), device);
}

void for_each_batch(const Subset& subset, int64_t batch_size, const Preprocessing& preprocessing, at::Device device,
                    const std::function<void(const Batch&)>& visit) {
  Prefetcher batches([&](int64_t number) {
    const int64_t first = number * batch_size;
    return packed_batch(*subset.split,
                        std::span(subset.rows).subspan(first, std::min(batch_size, subset.size() - first)),
                        preprocessing);
  });
  const int64_t count = (subset.size() + batch_size - 1) / batch_size;
  for (int64_t number = 0; number < count; ++number) visit(batches.take(number, count, device));
}

}  // namespace flashcaps::data
