#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/cpu/filter_shares.h"

namespace flashcaps::ops {

// Groups of dilated filters, each group on its own mixture of the channels. The shapes are those of
// kernels::FilterCall.
struct FilterBank {
  at::Tensor mixtures;
  std::vector<int64_t> dilations;
  at::Tensor taps;
  at::Tensor levels;
  at::Tensor gains;
};

// One group's, with zeros beyond the signal's ends. signals [B,C,L] -> [B,filters,L]
at::Tensor filter_responses(const at::Tensor& signals, const FilterBank& bank, int64_t group);

// From -1 to 1: how much of each segment of the time each response is above each of its levels.
// signals [B,C,L] -> [B,segments,groups × levels × filters]
at::Tensor filter_shares(const at::Tensor& signals, const FilterBank& bank, int64_t segments);

}  // namespace flashcaps::ops
