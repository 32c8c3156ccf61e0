// The softmax over parents, whose values lie `step` apart. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_SOFTMAX_INL_H
#undef FLASHCAPS_SOFTMAX_INL_H
#else
#define FLASHCAPS_SOFTMAX_INL_H
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// logits -> couplings, in place.
template <class Block>
HWY_INLINE void softmax(float* logits, int64_t parents, int64_t step = Block::kLanes) {
  const int64_t end = parents * step;
  Block largest = Block::load(logits);
  for (int64_t at = step; at < end; at += step) largest = largest.max(Block::load(logits + at));
  Block total = Block::all(0);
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
HWY_INLINE void softmax_backward(const float* couplings, float* grads, int64_t parents, int64_t step = Block::kLanes) {
  const int64_t end = parents * step;
  Block mean = Block::all(0);
  for (int64_t at = 0; at < end; at += step)
    mean = mean.plus_product(Block::load(couplings + at), Block::load(grads + at));
  for (int64_t at = 0; at < end; at += step)
    (Block::load(couplings + at) * (Block::load(grads + at) - mean)).store(grads + at);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
