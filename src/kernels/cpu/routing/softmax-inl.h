// From logits to couplings, and back. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_SOFTMAX_INL_H
#undef FLASHCAPS_SOFTMAX_INL_H
#else
#define FLASHCAPS_SOFTMAX_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/simd-inl.h"
#include "kernels/routing_form.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// logits -> couplings, in place, over `count` values that lie `step` apart.
template <class Block>
HWY_INLINE void softmax(float* logits, int64_t count, int64_t step, bool leaky) {
  const int64_t end = count * step;
  Block largest = leaky ? Block::all(0) : Block::load(logits);
  for (int64_t at = 0; at < end; at += step) largest = largest.max(Block::load(logits + at));
  Block total = leaky ? exp_of_negative(Block::all(0) - largest) : Block::all(0);
  for (int64_t at = 0; at < end; at += step) {
    const Block share = exp_of_negative(Block::load(logits + at) - largest);
    share.store(logits + at);
    total = total + share;
  }
  const Block scale = Block::all(1) / total;
  for (int64_t at = 0; at < end; at += step) (Block::load(logits + at) * scale).store(logits + at);
}

// The couplings' gradients -> the logits', in place.
template <class Block>
HWY_INLINE void softmax_backward(const float* couplings, float* grads, int64_t count, int64_t step) {
  const int64_t end = count * step;
  Block mean = Block::all(0);
  for (int64_t at = 0; at < end; at += step)
    mean = mean.plus_product(Block::load(couplings + at), Block::load(grads + at));
  for (int64_t at = 0; at < end; at += step)
    (Block::load(couplings + at) * (Block::load(grads + at) - mean)).store(grads + at);
}

// A block of children's logits -> their couplings as Votes::sweep() describes them, in place. Those of the parents lie
// `step` apart. `fields` [K,kSoftmaxFields,block] are those of a softmax over the children.
template <class Block>
HWY_INLINE void couple(const RoutingForm& form, float* logits, int64_t parents, int64_t step, float* fields) {
  constexpr int64_t kLanes = Block::kLanes;
  if (!form.over_children) return softmax<Block>(logits, parents, step, form.leaky);
  for (; parents > 0; --parents, logits += step, fields += kSoftmaxFields * kLanes) {
    const Block logit = Block::load(logits);
    const Block share = exp_of_negative(logit - Block::load(fields + kShift * kLanes));
    share.store(logits);
    Block::load(fields + kPeak * kLanes).max(logit).store(fields + kPeak * kLanes);
    (Block::load(fields + kTotal * kLanes) + share).store(fields + kTotal * kLanes);
  }
}

// The same in a backward, where the couplings have their scale, and their gradients become the logits'.
template <class Block>
HWY_INLINE void couple_backward(const RoutingForm& form, float* logits, float* grads, int64_t parents, int64_t step,
                                const float* fields) {
  constexpr int64_t kLanes = Block::kLanes;
  if (!form.over_children) {
    softmax<Block>(logits, parents, step, form.leaky);
    return softmax_backward<Block>(logits, grads, parents, step);
  }
  for (; parents > 0; --parents, logits += step, grads += step, fields += kSoftmaxFields * kLanes) {
    const Block coupling = Block::load(fields + kScale * kLanes) *
                           exp_of_negative(Block::load(logits) - Block::load(fields + kShift * kLanes));
    coupling.store(logits);
    (coupling * (Block::load(grads) - Block::load(fields + kMeanGradient * kLanes))).store(grads);
  }
}

// The next three are for lanes that hold children of one sample.

// Lanes from `first` to `end` hold no child, and must take no part in a softmax over the children.
HWY_INLINE void exclude_lanes(float* logits, int64_t parents, int64_t step, int64_t first, int64_t end) {
  for (int64_t k = 0; first < end && k < parents; ++k)
    std::fill(logits + k * step + first, logits + k * step + end, -1e30F);
}

// A sample's [K,kSoftmaxFields] -> [K,kSoftmaxFields,L]
HWY_INLINE void spread_fields(const float* softmax, int64_t parents, float* fields) {
  for (int64_t at = 0; at < parents * kSoftmaxFields; ++at) Pack<1>::all(softmax[at]).store(fields + at * kVectorLanes);
}

// And back, for the peaks and totals.
HWY_INLINE void collect_fields(const float* fields, int64_t parents, float* softmax) {
  for (int64_t at = 0; at < parents * kSoftmaxFields; at += kSoftmaxFields) {
    softmax[at + kPeak] = hn::ReduceMax(Floats(), hn::LoadU(Floats(), fields + (at + kPeak) * kVectorLanes));
    softmax[at + kTotal] = hn::ReduceSum(Floats(), hn::LoadU(Floats(), fields + (at + kTotal) * kVectorLanes));
  }
}

// With cosine agreement, logit = scale × vote · guide, where the scale is one over the vote's length.
template <class Block>
HWY_INLINE Block scale_of_vote(const Block& square) {
  return Block::all(1) / (square + Block::all(kLengthEpsilon)).sqrt();
}

// A logit's gradient -> that of vote · guide, in place. `stretch` gains the vote's own factor in its gradient.
template <class Block>
HWY_INLINE void cosine_backward(const float* logit, const float* scale, float* grad, float* stretch) {
  const Block scaled = Block::load(grad) * Block::load(scale);
  scaled.store(grad);
  (Block::load(stretch) - scaled * Block::load(logit) * Block::load(scale)).store(stretch);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
