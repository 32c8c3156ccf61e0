#include "data/decoys.h"

#include <ATen/ATen.h>

namespace flashcaps::data {

at::Tensor make_decoys(Batch& batch, double fraction, const Random& random) {
  constexpr int64_t kDraws = 1'000'000;
  const at::Tensor decoys = batch.labels.new_zeros({batch.labels.size(0)}, at::kBool);
  batch.images = batch.images.clone();
  for (int64_t index = 0; index < std::ssize(batch.rows); ++index) {
    const Random own = random[batch.rows[index]];
    if (static_cast<double>(own["chosen"].below(kDraws)) >= fraction * kDraws) continue;
    const at::Tensor image = batch.images[index];
    const int64_t axis = 1 + own["axis"].below(2);
    const int64_t least = (image.size(axis) + 7) / 8;
    image.copy_(image.roll(least + own["distance"].below(image.size(axis) - 2 * least + 1), axis));
    decoys[index].fill_(true);
  }
  batch.labels = batch.labels.masked_fill(batch.labels.dim() == 1 ? decoys : decoys.unsqueeze(1), -1);
  return decoys;
}

}  // namespace flashcaps::data
