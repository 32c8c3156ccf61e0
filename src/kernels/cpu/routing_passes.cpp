#include "kernels/cpu/routing_passes.h"

#include <algorithm>

#include "kernels/cpu/support.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing_passes.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// A block is two vectors of samples; a single one serves batches that fit in it.
constexpr int kBlockVectors = 2;

constexpr int64_t kTogether = kRoutingChildren;

int64_t lanes(const RoutingShape& shape) { return kVectorLanes * (shape.batch <= kVectorLanes ? 1 : kBlockVectors); }

// What a pass fixes at compile time: the block's width, and the common capsule sizes (0 reads them from the shape).
template <int kVectors, int kIn, int kOut>
struct Layout {
  using Block = Pack<kVectors>;
  static constexpr int kRows = kVectors == 1 ? 8 : kRegisters / 4;  // Of a product held in registers.
  static constexpr int kFixedIn = kIn;
  static constexpr int kFixedOut = kOut;
  static int64_t in(const RoutingShape& shape) { return kIn != 0 ? kIn : shape.in_dims; }
  static int64_t out(const RoutingShape& shape) { return kOut != 0 ? kOut : shape.out_dims; }
};

template <int kVectors, class Body>
HWY_INLINE void with_sizes(const RoutingShape& shape, const Body& body) {
  if (shape.in_dims == 8 && shape.out_dims == 16) return body(Layout<kVectors, 8, 16>());
  body(Layout<kVectors, 0, 0>());
}

template <class Body>
HWY_INLINE void with_layout(const RoutingShape& shape, const Body& body) {
  if (lanes(shape) == kVectorLanes) return with_sizes<1>(shape, body);
  with_sizes<kBlockVectors>(shape, body);
}

// logits [K,L] -> couplings, in place.
template <class Block>
HWY_INLINE void softmax(float* logits, int64_t parents) {
  float* const end = logits + parents * Block::kLanes;
  Block largest = Block::load(logits);
  for (const float* at = logits; at < end; at += Block::kLanes) largest = largest.max(Block::load(at));
  Block total = Block::all(0);
  for (float* at = logits; at < end; at += Block::kLanes) {
    const Block share = exp_of_negative(Block::load(at) - largest);
    share.store(at);
    total = total + share;
  }
  const Block scale = Block::all(1) / total;
  for (float* at = logits; at < end; at += Block::kLanes) (Block::load(at) * scale).store(at);
}

// From the couplings [K,L] and their gradients: writes `factors` [K,2,L], and the logits' gradients over `couplings`.
template <class Block>
HWY_INLINE void softmax_backward(float* couplings, const float* grads, int64_t parents, float* factors) {
  Block mean = Block::all(0);
  for (int64_t at = 0; at < parents * Block::kLanes; at += Block::kLanes) {
    mean = mean.plus_product(Block::load(couplings + at), Block::load(grads + at));
  }
  for (int64_t at = 0; at < parents * Block::kLanes; at += Block::kLanes) {
    const Block coupling = Block::load(couplings + at);
    const Block grad_logit = coupling * (Block::load(grads + at) - mean);
    coupling.store(factors + 2 * at);
    grad_logit.store(factors + 2 * at + Block::kLanes);
    grad_logit.store(couplings + at);
  }
}

// A child's votes can be weighted only once all its logits are known. Computing them a second time then is quicker
// than holding them, which overflows the L1 cache.
template <class Sizes>
class Sweep {
 public:
  Sweep(const RoutingShape& shape, const RoutingSweep& sweep) : shape_(shape), sweep_(sweep) {}

  void run() const {
    const int64_t parents = shape_.parents;
    for (int64_t first = 0; first < sweep_.children; first += kTogether) {
      const int64_t count = std::min(kTogether, sweep_.children - first);
      if (sweep_.guide == nullptr) {
        add_votes<false>(first, count);
        continue;
      }
      const bool backward = sweep_.grad_sums != nullptr;
      backward ? agree<true>(first, count) : agree<false>(first, count);
      for (int64_t slot = 0; slot < count; ++slot) {
        softmax<Block>(share(slot, 0), parents);
        if (!backward) continue;
        softmax_backward<Block>(share(slot, 0), grad_coupling(slot, 0), parents,
                                sweep_.factors + (first + slot) * parents * 2 * kLanes);
      }
      add_votes<true>(first, count);
    }
  }

 private:
  using Block = Sizes::Block;
  static constexpr int64_t kLanes = Block::kLanes;

  int64_t in() const { return Sizes::in(shape_); }
  int64_t out() const { return Sizes::out(shape_); }
  const float* child(int64_t n) const { return sweep_.u + n * in() * kLanes; }
  const float* weight(int64_t n, int64_t k) const { return sweep_.weight + (n * shape_.parents + k) * out() * in(); }
  // First a logit, then the weight of that child's vote.
  float* share(int64_t slot, int64_t k) const { return scratch_.get() + (slot * (shape_.parents | 1) + k) * kLanes; }
  float* grad_coupling(int64_t slot, int64_t k) const { return share(kTogether + slot, k); }

  // The weights that follow those of (n, k): the next parent's, or after the last the next children's.
  HWY_INLINE void prefetch_weight(int64_t n, int64_t k, int64_t first_row, int64_t rows) const {
    const float* next = (k + 1 < shape_.parents ? weight(n, k + 1) : weight(n + kTogether, 0)) + first_row * in();
    for (int64_t j = 0; j < rows * in(); j += kLineFloats) prefetch_to_l2(next + j);
  }

  // A line of the next children; and at the last parent, their first weights.
  HWY_INLINE void prefetch_ahead(int64_t n, int64_t k) const {
    if (k < in()) {
      for (int64_t j = 0; j < kLanes; j += kLineFloats) prefetch_to_l2(child(n + kTogether) + k * kLanes + j);
    }
    if (k + 1 == shape_.parents) prefetch_weight(n, k, 0, out());
  }

  // Each vote's products with the guide, and in the backward with grad_sums.
  template <bool kBackward>
  HWY_NOINLINE void agree(int64_t first_child, int64_t count) const {
    for (int64_t k = 0; k < shape_.parents; ++k) {
      const float* guide = sweep_.guide + k * out() * kLanes;
      const float* grad_sums = kBackward ? sweep_.grad_sums + k * out() * kLanes : nullptr;
      for (int64_t slot = 0; slot < count; ++slot) {
        const int64_t n = first_child + slot;
        if (kBackward) {
          for (int64_t j = 0; j < 2 * kLanes; j += kLineFloats) {
            prefetch_to_l2(sweep_.factors + (first_child * shape_.parents + k * count + slot) * 2 * kLanes + j);
          }
        }
        Block logit = Block::all(0);
        Block grad = Block::all(0);
        for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
          prefetch_weight(n, k, first, size());
          Block votes[size()];
          products<Sizes::kFixedIn>(votes, in(), weight(n, k) + first * in(), in(), 1, child(n), kLanes);
          FLASHCAPS_UNROLL
          for (int r = 0; r < size(); ++r) {
            logit = logit.plus_product(votes[r], Block::load(guide + (first + r) * kLanes));
            if constexpr (kBackward) grad = grad.plus_product(votes[r], Block::load(grad_sums + (first + r) * kLanes));
          }
        });
        logit.store(share(slot, k));
        if constexpr (kBackward) grad.store(grad_coupling(slot, k));
      }
    }
  }

  template <bool kWeighted>
  HWY_NOINLINE void add_votes(int64_t first_child, int64_t count) const {
    for (int64_t k = 0; k < shape_.parents; ++k) {
      for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        float* result = sweep_.result + (k * out() + first) * kLanes;
        Block sums[size()];
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) sums[r] = Block::load(result + r * kLanes);
        for (int64_t slot = 0; slot < count; ++slot) {
          const int64_t n = first_child + slot;
          if (!kWeighted) prefetch_weight(n, k, first, size());
          if (first == 0) prefetch_ahead(n, k);
          const float* matrix = weight(n, k) + first * in();
          const Block scale = kWeighted ? Block::load(share(slot, k)) : Block::all(1);
          _Pragma("GCC unroll 8") for (int64_t i = 0; i < in(); ++i) {
            const Block u = Block::load(child(n) + i * kLanes);
            const Block scaled = kWeighted ? u * scale : u;
            FLASHCAPS_UNROLL
            for (int r = 0; r < size(); ++r) sums[r] = sums[r].plus_product(Block::all(matrix[r * in() + i]), scaled);
          }
        }
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) sums[r].store(result + r * kLanes);
      });
    }
  }

  const RoutingShape shape_;
  const RoutingSweep sweep_;
  const Scratch scratch_{2 * kTogether * (shape_.parents | 1) * kLanes};
};

template <class Sizes>
class VoteGradientPass {
 public:
  VoteGradientPass(const RoutingShape& shape, const VoteGradients& pass)
      : shape_(shape), pass_(pass), blocks_(ceil_div(pass.samples, kLanes)) {
    std::fill_n(children_.get(), kTogether * kRoutingGroup * padded_in(), 0.0F);
  }

  void run(int64_t begin, int64_t end) const {
    for (int64_t first = begin; first < end; first += kTogether) {
      const int64_t count = std::min(kTogether, end - first);
      load_children(first, count);
      for (int64_t k = 0; k < shape_.parents; ++k) {
        load_states(k);
        for (int64_t slot = 0; slot < count; ++slot) {
          if (k + 1 == shape_.parents) prefetch_children(first, slot);
          form_grad_votes(first + slot, k);
          add_grad_child(first + slot, slot, k);
          write_grad_weight(first + slot, slot, k);
        }
      }
      store_grad_children(first, count);
    }
  }

 private:
  using Block = Sizes::Block;
  static constexpr int64_t kLanes = Block::kLanes;
  // The weight's gradient sums over samples, so there the lanes hold dimensions of a child, for two samples.
  static constexpr int kPairedVectors = kVectorLanes >= 16 ? 1 : 2;
  using Paired = Pack<kPairedVectors>;
  static constexpr int64_t kPairedDims = Paired::kLanes / 2;

  int64_t in() const { return Sizes::in(shape_); }
  int64_t out() const { return Sizes::out(shape_); }
  int64_t padded_in() const { return round_up(in(), kPairedDims); }

  float* child(int64_t slot) const { return children_.get() + slot * kRoutingGroup * padded_in(); }
  float* grad_child(int64_t slot) const { return grad_children_.get() + slot * in() * kRoutingGroup; }

  // A share of the next children, and of where the gradients of these go.
  HWY_INLINE void prefetch_children(int64_t first, int64_t slot) const {
    for (int64_t b = slot; b < pass_.samples; b += kTogether) {
      const int64_t start = (b * shape_.children + first) * in();
      for (int64_t j = 0; j < kTogether * in(); j += kLineFloats) {
        prefetch_to_l2(pass_.u + start + kTogether * in() + j);
        prefetch_to_l2(pass_.grad_u + start + j);
      }
    }
  }

  // An odd last sample is paired with itself; its partner's vote gradients are zero.
  HWY_NOINLINE void load_children(int64_t first, int64_t count) const {
    const int64_t step = shape_.children * in();
    for (int64_t b = 0; b < pass_.samples; b += 2) {
      const float* HWY_RESTRICT even = pass_.u + b * step + first * in();
      const float* HWY_RESTRICT odd = b + 1 < pass_.samples ? even + step : even;
      for (int64_t slot = 0; slot < count; ++slot) {
        float* HWY_RESTRICT to = child(slot) + b * padded_in();
        for (int64_t i = 0; i < in(); ++i) {
          to[2 * i] = even[slot * in() + i];
          to[2 * i + 1] = odd[slot * in() + i];
        }
      }
    }
    std::fill_n(grad_children_.get(), count * in() * kRoutingGroup, 0.0F);
  }

  HWY_NOINLINE void store_grad_children(int64_t first, int64_t count) const {
    transpose(grad_children_.get(), kRoutingGroup, count * in(), pass_.samples, pass_.grad_u + first * in(),
              shape_.children * in());
  }

  // Where they lie, a parent's states tend to compete for the same cache sets.
  HWY_NOINLINE void load_states(int64_t k) const {
    const int64_t size = out() * kLanes;
    for (int64_t piece = 0; piece < (2 * shape_.iterations - 1) * blocks_; ++piece) {
      std::copy_n(pass_.states + (piece * shape_.parents + k) * size, size, states_.get() + piece * size);
    }
  }

  HWY_NOINLINE void form_grad_votes(int64_t n, int64_t k) const {
    const int64_t state_step = blocks_ * out() * kLanes;
    const int64_t factor_step = blocks_ * shape_.children * shape_.parents * 2 * kLanes;
    const int64_t to_next = (k + 1 < shape_.parents ? 1 : kTogether * shape_.parents - k) * 2 * kLanes;
    for (int64_t block = 0; block < blocks_; ++block) {
      for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        const float* factors = pass_.factors + ((block * shape_.children + n) * shape_.parents + k) * 2 * kLanes;
        const float* state = states_.get() + (block * out() + first) * kLanes;
        Block grads[size()];
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) grads[r] = Block::load(state + r * kLanes);
        for (int64_t step = 1; step < shape_.iterations; ++step, factors += factor_step) {
          for (int64_t j = 0; first == 0 && j < 2 * kLanes; j += kLineFloats) prefetch_to_l2(factors + to_next + j);
          FLASHCAPS_UNROLL
          for (int term = 0; term < 2; ++term) {
            const Block factor = Block::load(factors + term * kLanes);
            state += state_step;
            FLASHCAPS_UNROLL
            for (int r = 0; r < size(); ++r) grads[r] = grads[r].plus_product(factor, Block::load(state + r * kLanes));
          }
        }
        float* to = grad_votes_.get() + first * kRoutingGroup + block * kLanes;
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) grads[r].store(to + r * kRoutingGroup);
      });
    }
  }

  HWY_NOINLINE void add_grad_child(int64_t n, int64_t slot, int64_t k) const {
    const float* weight = pass_.weight + (n * shape_.parents + k) * out() * in();
    for (int64_t j = 0; j < out() * in(); j += kLineFloats) prefetch_to_l2(weight + out() * in() + j);
    for (int64_t lane = 0; lane < blocks_ * kLanes; lane += kLanes) {
      for_blocks<Sizes::kRows>(in(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        Block grads[size()];
        products(grads, out(), weight + first, 1, in(), grad_votes_.get() + lane, kRoutingGroup);
        float* to = grad_child(slot) + first * kRoutingGroup + lane;
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) (Block::load(to + r * kRoutingGroup) + grads[r]).store(to + r * kRoutingGroup);
      });
    }
  }

  HWY_NOINLINE void write_grad_weight(int64_t n, int64_t slot, int64_t k) const {
    float* grad_weight = pass_.grad_weight + (n * shape_.parents + k) * out() * in();
    for (int64_t j = 0; j < out() * in(); j += kLineFloats) prefetch_to_l2(grad_weight + out() * in() + j);
    const Floats tag;
    for (int64_t i = 0; i < in(); i += kPairedDims) {
      const int64_t width = std::min(kPairedDims, in() - i);
      for_blocks<8 / kPairedVectors>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        Paired grads[size()];
        products<0, true>(grads, ceil_div(pass_.samples, 2), grad_votes_.get() + first * kRoutingGroup, kRoutingGroup,
                          2, child(slot) + 2 * i, 2 * padded_in());
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) {
          const auto low = grads[r].parts[0];
          const auto high = grads[r].parts[kPairedVectors - 1];
          const auto sum = hn::Add(hn::ConcatEven(tag, high, low), hn::ConcatOdd(tag, high, low));
          float* to = grad_weight + (first + r) * in() + i;
          hn::StoreN(pass_.add_to_grad_weight ? hn::Add(sum, hn::LoadN(tag, to, width)) : sum, tag, to, width);
        }
      });
    }
  }

  const RoutingShape shape_;
  const VoteGradients pass_;
  const int64_t blocks_;
  const Scratch children_{kTogether * kRoutingGroup * padded_in()};            // [slot,group/2,padded I,2]
  const Scratch grad_children_{kTogether * in() * kRoutingGroup};              // [slot,I,group]
  const Scratch states_{(2 * shape_.iterations - 1) * out() * kRoutingGroup};  // [2R-1,blocks,O,L], of one parent
  const Scratch grad_votes_{out() * kRoutingGroup};                            // [O,group], of one child and parent
};

}  // namespace

void spread(const RoutingShape& shape, const float* from, int64_t step, int64_t samples, int64_t count, float* block) {
  if (samples < lanes(shape)) std::fill_n(block, count * lanes(shape), 0.0F);
  transpose(from, step, samples, count, block, lanes(shape));
}

void sweep_children(const RoutingShape& shape, const RoutingSweep& sweep) {
  std::fill_n(sweep.result, shape.parents * shape.out_dims * lanes(shape), 0.0F);
  with_layout(shape, [&]<class Sizes>(Sizes) HWY_ATTR { Sweep<Sizes>(shape, sweep).run(); });
}

void vote_gradients(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child) {
  with_layout(shape,
              [&]<class Sizes>(Sizes) HWY_ATTR { VoteGradientPass<Sizes>(shape, pass).run(first_child, last_child); });
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(lanes);
HWY_EXPORT(spread);
HWY_EXPORT(sweep_children);
HWY_EXPORT(vote_gradients);

int64_t routing_lanes(const RoutingShape& shape) { return HWY_DYNAMIC_DISPATCH(lanes)(shape); }

void spread_over_lanes(const RoutingShape& shape, const float* from, int64_t step, int64_t samples, int64_t count,
                       float* block) {
  HWY_DYNAMIC_DISPATCH(spread)(shape, from, step, samples, count, block);
}

void run_sweep(const RoutingShape& shape, const RoutingSweep& sweep) {
  HWY_DYNAMIC_DISPATCH(sweep_children)(shape, sweep);
}

void run_vote_gradients(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child) {
  HWY_DYNAMIC_DISPATCH(vote_gradients)(shape, pass, first_child, last_child);
}

}  // namespace flashcaps::kernels
#endif
