#include "train/kept_features.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/machine.h"
#include "base/progress.h"
#include "ops/support.h"

namespace flashcaps::train {

void KeptFeatures::compute(const store::Classifier& classifier, const std::vector<data::Subset>& subsets,
                           at::Device device) {
  constexpr int64_t kBatchSize = 32;
  const at::NoGradGuard no_grad;
  const data::Preprocessing& input = classifier.preprocessing;
  const auto features = [&](const at::Tensor& images) {
    return classifier.model->features(images, nn::Mode::kPredict).cpu();
  };
  int64_t images = 0;
  for (const data::Subset& subset : subsets) images += subset.size();
  const at::Tensor blank = at::zeros({1, input.channels, input.height, input.width}, device);
  const double bytes = static_cast<double>(images) * static_cast<double>(features(blank).nbytes());
  if (bytes > memory_limit() / 2) {
    return warn(fmt::format("keeping the frozen backbone's features would take {}, so every step computes them",
                            format_bytes(bytes)));
  }
  note(fmt::format("computing the frozen backbone's features once, for {} images ({})", images, format_bytes(bytes)));
  Progress progress("image", 0, images, 2);
  for (const data::Subset& subset : subsets) {
    data::for_each_batch(subset, kBatchSize, input, device, [&](const data::Batch& batch) {
      const std::vector<at::Tensor> each = features(batch.images).split(1);
      for (size_t i = 0; i < each.size(); ++i) by_image_[{subset.split, batch.rows[i]}] = each[i];
      progress.advance(std::ssize(by_image_));
    });
  }
}

at::Tensor KeptFeatures::of(const data::Split& split, const data::Batch& batch) const {
  std::vector<at::Tensor> each;
  each.reserve(batch.rows.size());
  for (const int64_t row : batch.rows) each.push_back(by_image_.at({&split, row}));
  return ops::upload(at::cat(each), batch.images.device());
}

}  // namespace flashcaps::train
