#include "kernels/cpu/routing/sweeps.h"

#include "kernels/cpu/support.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing/sweeps.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/routing/layout-inl.h"
#include "kernels/cpu/routing/softmax-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// A child's votes can be weighted only once all its logits are known, so those of a few children are held in the cache.
template <class Sizes>
class Sweep {
 public:
  Sweep(const RoutingShape& shape, const RoutingSweep& sweep) : shape_(shape), sweep_(sweep) {}

  void run() const {
    const int64_t parents = shape_.parents;
    for (int64_t first = 0; first < sweep_.children; first += together_) {
      const int64_t count = std::min(together_, sweep_.children - first);
      if (sweep_.guide == nullptr) {
        sweep_.couplings != nullptr ? add_new_votes<true>(first, count) : add_new_votes<false>(first, count);
      } else if (sweep_.grad_sums != nullptr) {
        run_backward(first, count);
      } else if (sweep_.result == nullptr) {
        agree<false, false, false>(first, count);
        write(share(0, 0), first, count, sweep_.couplings);
      } else {
        sweep_.form.cosine ? agree<true, false, true>(first, count) : agree<true, false, false>(first, count);
        for (int64_t slot = 0; slot < count; ++slot)
          couple<Block>(sweep_.form, share(slot, 0), parents, kLanes, sweep_.softmax);
        add_held_votes(share(0, 0), count);
      }
    }
  }

 private:
  using Block = Sizes::Block;
  static constexpr int64_t kLanes = Block::kLanes;

  int64_t in() const { return Sizes::in(shape_); }
  int64_t out() const { return Sizes::out(shape_); }
  const float* child(int64_t n) const { return sweep_.u + n * in() * kLanes; }
  const float* weight(int64_t n, int64_t k) const { return sweep_.weight + (n * shape_.parents + k) * out() * in(); }
  // First a logit, then a coupling.
  float* share(int64_t slot, int64_t k) const { return shares_.get() + slot * slot_step_ + k * kLanes; }
  float* grad_share(int64_t slot, int64_t k) const { return share(together_ + slot, k); }
  // With cosine agreement, in a backward.
  float* kept_logit(int64_t slot, int64_t k) const { return share(2 * together_ + slot, k); }
  float* vote_scale(int64_t slot, int64_t k) const { return share(3 * together_ + slot, k); }
  // [O,L]
  float* held_vote(int64_t slot, int64_t k) const { return held_.get() + (k * together_ + slot) * out() * kLanes; }
  // Into the sweep's couplings.
  int64_t offset(int64_t n, int64_t k) const { return (k * shape_.children + n) * kLanes; }

  void run_backward(int64_t first, int64_t count) const {
    sweep_.form.cosine ? agree<true, true, true>(first, count) : agree<true, true, false>(first, count);
    for (int64_t slot = 0; slot < count; ++slot)
      couple_backward<Block>(sweep_.form, share(slot, 0), grad_share(slot, 0), shape_.parents, kLanes, sweep_.softmax);
    write(share(0, 0), first, count, sweep_.couplings);
    if (sweep_.result == nullptr) return;
    for (int64_t k = 0; sweep_.stretch != nullptr && k < shape_.parents; ++k) {
      for (int64_t slot = 0; slot < count; ++slot) {
        cosine_backward<Block>(kept_logit(slot, k), vote_scale(slot, k), grad_share(slot, k),
                               sweep_.stretch + offset(first + slot, k));
      }
    }
    write(grad_share(0, 0), first, count, sweep_.grad_logits);
    add_held_votes(grad_share(0, 0), count);
  }

  void write(const float* shares, int64_t first_child, int64_t count, float* to) const {
    for (int64_t k = 0; k < shape_.parents; ++k) {
      for (int64_t slot = 0; slot < count; ++slot)
        Block::load(shares + slot * slot_step_ + k * kLanes).store(to + offset(first_child + slot, k));
    }
  }

  // The weights that follow those of (n, k): the next parent's, or after the last the next children's.
  HWY_INLINE void prefetch_weight(int64_t n, int64_t k, int64_t first_row, int64_t rows) const {
    const float* next = (k + 1 < shape_.parents ? weight(n, k + 1) : weight(n + together_, 0)) + first_row * in();
    for (int64_t j = 0; j < rows * in(); j += kLineFloats) prefetch_to_l2(next + j);
  }

  // A line of the next children, and of any couplings.
  HWY_INLINE void prefetch_ahead(int64_t n, int64_t k) const {
    for (int64_t j = 0; j < kLanes; j += kLineFloats) {
      if (k < in()) prefetch_to_l2(child(n + together_) + k * kLanes + j);
      if (sweep_.couplings != nullptr) prefetch_to_l2(sweep_.couplings + offset(n + together_, k) + j);
      if (sweep_.grad_logits != nullptr) prefetch_to_l2(sweep_.grad_logits + offset(n + together_, k) + j);
      if (sweep_.stretch != nullptr) prefetch_to_l2(sweep_.stretch + offset(n + together_, k) + j);
    }
  }

  // Each vote's products with the guide, and in the backward with grad_sums.
  template <bool kHold, bool kBackward, bool kCosine>
  HWY_NOINLINE void agree(int64_t first_child, int64_t count) const {
    for (int64_t k = 0; k < shape_.parents; ++k) {
      const float* guide = sweep_.guide + k * out() * kLanes;
      const float* grad_sums = kBackward ? sweep_.grad_sums + k * out() * kLanes : nullptr;
      for (int64_t slot = 0; slot < count; ++slot) {
        const int64_t n = first_child + slot;
        prefetch_ahead(n, k);
        const float* matrix = weight(n, k);
        const float* u = child(n);
        float* held = held_vote(slot, k);
        Block logit = Block::all(0);
        Block grad = Block::all(0);
        Block square = Block::all(0);
        prefetch_weight(n, k, 0, out());
        for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
          Block votes[size()];
          products<Sizes::kFixedIn>(votes, in(), matrix + first * in(), in(), 1, u, kLanes);
          FLASHCAPS_UNROLL
          for (int r = 0; r < size(); ++r) {
            logit = logit.plus_product(votes[r], Block::load(guide + (first + r) * kLanes));
            if constexpr (kBackward) grad = grad.plus_product(votes[r], Block::load(grad_sums + (first + r) * kLanes));
            if constexpr (kCosine) square = square.plus_product(votes[r], votes[r]);
            if constexpr (kHold) votes[r].store(held + (first + r) * kLanes);
          }
        });
        if constexpr (kCosine) {
          const Block scale = scale_of_vote(square);
          logit = logit * scale;
          if constexpr (kBackward) logit.store(kept_logit(slot, k)), scale.store(vote_scale(slot, k));
        }
        logit.store(share(slot, k));
        if constexpr (kBackward) grad.store(grad_share(slot, k));
      }
    }
  }

  // Calls add(sums, k, first row, slot) for each child, with some rows of a parent's result in registers.
  template <class Add>
  HWY_INLINE void add_to_result(int64_t count, const Add& add) const {
    for (int64_t k = 0; k < shape_.parents; ++k) {
      for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        float* result = sweep_.result + (k * out() + first) * kLanes;
        Block sums[size()];
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) sums[r] = Block::load(result + r * kLanes);
        for (int64_t slot = 0; slot < count; ++slot) add(sums, k, first, slot);
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) sums[r].store(result + r * kLanes);
      });
    }
  }

  HWY_NOINLINE void add_held_votes(const float* shares, int64_t count) const {
    add_to_result(count,
                  [&]<int kRows>(Block(&sums)[kRows], int64_t k, int64_t first, int64_t slot) FLASHCAPS_INLINE_LAMBDA {
                    const Block scale = Block::load(shares + slot * slot_step_ + k * kLanes);
                    FLASHCAPS_UNROLL
                    for (int r = 0; r < kRows; ++r)
                      sums[r] = sums[r].plus_product(scale, Block::load(held_vote(slot, k) + (first + r) * kLanes));
                  });
  }

  template <bool kWeighted>
  HWY_NOINLINE void add_new_votes(int64_t first_child, int64_t count) const {
    add_to_result(count,
                  [&]<int kRows>(Block(&sums)[kRows], int64_t k, int64_t first, int64_t slot) FLASHCAPS_INLINE_LAMBDA {
                    const int64_t n = first_child + slot;
                    prefetch_weight(n, k, first, kRows);
                    if (first == 0) prefetch_ahead(n, k);
                    const float* matrix = weight(n, k) + first * in();
                    const Block scale = kWeighted ? Block::load(sweep_.couplings + offset(n, k)) : Block::all(1);
                    _Pragma("GCC unroll 8") for (int64_t i = 0; i < in(); ++i) {
                      const Block u = Block::load(child(n) + i * kLanes);
                      const Block scaled = kWeighted ? u * scale : u;
                      FLASHCAPS_UNROLL
                      for (int r = 0; r < kRows; ++r)
                        sums[r] = sums[r].plus_product(Block::all(matrix[r * in() + i]), scaled);
                    }
                  });
  }

  static constexpr int64_t kHeldFloats = 32 << 10;
  const RoutingShape shape_;
  const RoutingSweep sweep_;
  const bool holds_votes_ = sweep_.guide != nullptr && (sweep_.result != nullptr || sweep_.grad_sums != nullptr);
  const int64_t child_votes_ = shape_.parents * out() * kLanes;
  const int64_t together_ = holds_votes_ ? std::clamp<int64_t>(kHeldFloats / child_votes_, 2, kTogether) : kTogether;
  const int64_t slot_step_ = (shape_.parents | 1) * kLanes;
  const Scratch shares_{(sweep_.form.cosine ? 4 : 2) * together_ * slot_step_};
  const Scratch held_{holds_votes_ ? together_ * child_votes_ : 0};
};

}  // namespace

int64_t block_lanes(const RoutingShape& shape) { return lanes(shape); }

void spread(const RoutingShape& shape, const float* from, int64_t step, int64_t samples, int64_t count, float* block) {
  if (samples < lanes(shape)) std::fill_n(block, count * lanes(shape), 0.0F);
  transpose(from, step, samples, count, block, lanes(shape));
}

void collect(const RoutingShape& shape, const float* block, int64_t samples, int64_t count, float* to, int64_t step) {
  transpose(block, lanes(shape), count, samples, to, step);
}

void sweep_children(const RoutingShape& shape, const RoutingSweep& sweep) {
  if (sweep.result != nullptr) std::fill_n(sweep.result, shape.parents * shape.out_dims * lanes(shape), 0.0F);
  with_layout(shape, [&]<class Sizes>(Sizes) HWY_ATTR { Sweep<Sizes>(shape, sweep).run(); });
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(block_lanes);
HWY_EXPORT(spread);
HWY_EXPORT(collect);
HWY_EXPORT(sweep_children);

int64_t routing_lanes(const RoutingShape& shape) { return HWY_DYNAMIC_DISPATCH(block_lanes)(shape); }

void spread_over_lanes(const RoutingShape& shape, const float* from, int64_t step, int64_t samples, int64_t count,
                       float* block) {
  HWY_DYNAMIC_DISPATCH(spread)(shape, from, step, samples, count, block);
}

void collect_from_lanes(const RoutingShape& shape, const float* block, int64_t samples, int64_t count, float* to,
                        int64_t step) {
  HWY_DYNAMIC_DISPATCH(collect)(shape, block, samples, count, to, step);
}

void run_sweep(const RoutingShape& shape, const RoutingSweep& sweep) {
  HWY_DYNAMIC_DISPATCH(sweep_children)(shape, sweep);
}

}  // namespace flashcaps::kernels
#endif
