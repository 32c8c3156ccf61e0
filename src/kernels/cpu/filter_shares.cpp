// A group's filters fill the lanes, and no response leaves the registers.
#include "kernels/cpu/filter_shares.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/filter_shares.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Vector = Pack<1>;

// `mixed` starts where the first response's first tap is, and `first` is the first of a vector of the group's filters.
HWY_NOINLINE void pool_responses(const FilterCall& call, const float* mixed, int64_t group, int64_t first,
                                 float* shares) {
  const int64_t dilation = call.dilations[group];
  const float* taps = call.taps + group * kFilterTaps * kGroupFilters + first;
  const int64_t own = group * kFilterLevels * kGroupFilters + first;
  const auto each_level = [&](const float* values) FLASHCAPS_INLINE_LAMBDA {
    return Pack<kFilterLevels>::from(
        [&](int level) FLASHCAPS_INLINE_LAMBDA { return hn::LoadU(Floats(), values + own + level * kGroupFilters); });
  };
  const auto levels = each_level(call.levels), gains = each_level(call.gains);
  for (int64_t segment = 0; segment < call.segments; ++segment) {
    const int64_t begin = segment * call.length / call.segments, end = (segment + 1) * call.length / call.segments;
    auto sums = Pack<kFilterLevels>::all(0);
    for_blocks<4>(
        end,
        [&](int64_t time, auto size) FLASHCAPS_INLINE_LAMBDA {
          Vector responses[size()];
          products<kFilterTaps>(responses, kFilterTaps, mixed + time, 1, dilation, taps, kGroupFilters);
          FLASHCAPS_UNROLL
          for (const Vector& response : responses) {
            sums = sums + Pack<kFilterLevels>::from([&](int level) FLASHCAPS_INLINE_LAMBDA {
                     const auto above = hn::Mul(gains.parts[level], hn::Sub(response.parts[0], levels.parts[level]));
                     return hn::Clamp(above, hn::Set(Floats(), -1), hn::Set(Floats(), 1));
                   });
          }
        },
        begin);
    sums = sums / Pack<kFilterLevels>::all(static_cast<float>(end - begin));
    float* to = shares + segment * call.groups * kFilterLevels * kGroupFilters + own;
    for (int level = 0; level < kFilterLevels; ++level)
      hn::StoreU(sums.parts[level], Floats(), to + level * kGroupFilters);
  }
}

}  // namespace

// Each job is one group of one signal.
void pool_groups(const FilterCall& call, float* shares, int64_t begin, int64_t end) {
  const int64_t margin = kFilterTaps / 2 * *std::max_element(call.dilations, call.dilations + call.groups);
  const Scratch padded = Scratch::zeros(call.length + 2 * margin);
  float* HWY_RESTRICT mixed = padded.get() + margin;
  for (int64_t job = begin; job < end; ++job) {
    const int64_t signal = job / call.groups, group = job % call.groups;
    std::fill_n(mixed, call.length, 0.0F);
    for (int64_t channel = 0; channel < call.channels; ++channel) {
      const float weight = call.mixtures[group * call.channels + channel];
      const float* values = call.signals + (signal * call.channels + channel) * call.length;
      for (int64_t time = 0; weight != 0 && time < call.length; ++time) mixed[time] += weight * values[time];
    }
    for (int64_t first = 0; first < kGroupFilters; first += kVectorLanes) {
      pool_responses(call, mixed - kFilterTaps / 2 * call.dilations[group], group, first,
                     shares + signal * call.segments * call.groups * kFilterLevels * kGroupFilters);
    }
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(pool_groups);

void filter_shares(const FilterCall& call, float* shares, ParallelFor parallel_for) {
  parallel_for(call.batch * call.groups,
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(pool_groups)(call, shares, begin, end); });
}

}  // namespace flashcaps::kernels
#endif
