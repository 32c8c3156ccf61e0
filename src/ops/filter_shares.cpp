#include "ops/filter_shares.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

// Of groups that have one dilation. -> [B,count × filters,L]
at::Tensor responses_of_groups(const at::Tensor& signals, const FilterBank& bank, int64_t first, int64_t count) {
  const int64_t dilation = bank.dilations[first];
  const at::Tensor taps = bank.taps.narrow(0, first, count).transpose(1, 2).reshape({-1, 1, kernels::kFilterTaps});
  return at::conv1d(bank.mixtures.narrow(0, first, count).matmul(signals), taps, {}, 1,
                    kernels::kFilterTaps / 2 * dilation, dilation, count);
}

// [L,segments]
at::Tensor segment_means(int64_t length, int64_t segments, const at::TensorOptions& like) {
  const at::TensorOptions whole = like.dtype(at::kLong);
  const at::Tensor ends = at::arange(1, length + 1, whole).unsqueeze(1) * segments;
  const at::Tensor starts = at::arange(segments, whole) * length;
  const at::Tensor is_in = (ends.gt(starts).logical_and(ends.le(starts + length))).to(like.dtype());
  return is_in / is_in.sum(0);
}

at::Tensor filter_shares_twin(const at::Tensor& signals, const FilterBank& bank, int64_t segments) {
  const at::Tensor means =
      segment_means(signals.sym_size(2).guard_int(__FILE__, __LINE__), segments, signals.options());
  std::vector<at::Tensor> shares;
  for (int64_t first = 0, count = 0; first < std::ssize(bank.dilations); first += count) {
    count = std::ranges::count(bank.dilations, bank.dilations[first]);
    const at::Tensor responses = responses_of_groups(signals, bank, first, count).unflatten(1, {count, 1, -1});
    const auto own = [&](const at::Tensor& values) { return values.narrow(0, first, count).unsqueeze(-1); };
    shares.push_back(((responses - own(bank.levels)) * own(bank.gains)).clamp(-1, 1).flatten(1, 3).matmul(means));
  }
  return at::cat(shares, 1).transpose(1, 2);
}

}  // namespace

at::Tensor filter_responses(const at::Tensor& signals, const FilterBank& bank, int64_t group) {
  return responses_of_groups(signals, bank, group, 1);
}

at::Tensor filter_shares(const at::Tensor& signals, const FilterBank& bank, int64_t segments) {
  const NoAutocast in_fp32;
  if (!suits_inference({signals, bank.mixtures, bank.taps, bank.levels, bank.gains}))
    return filter_shares_twin(signals, bank, segments);
  const at::Tensor shares = signals.new_empty({signals.size(0), segments, bank.levels.numel()});
  kernels::filter_shares(
      {signals.size(0), signals.size(1), signals.size(2), std::ssize(bank.dilations), segments,
       floats(signals.contiguous()), floats(bank.mixtures.contiguous()), bank.dilations.data(),
       floats(bank.taps.contiguous()), floats(bank.levels.contiguous()), floats(bank.gains.contiguous())},
      shares.data_ptr<float>(), parallel_for);
  return shares;
}

}  // namespace flashcaps::ops
