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

// A block is 16 samples where two vectors hold them; a single vector serves batches that fit in one.
constexpr int kBlockVectors = kVectorLanes >= 16 ? 1 : 2;

// Children taken at a time, so that the state they all read comes from the L2 cache once for several.
constexpr int64_t kTogether = 4;

int64_t lanes(const RoutingShape& shape) { return kVectorLanes * (shape.batch <= kVectorLanes ? 1 : kBlockVectors); }

// What a pass fixes at compile time: the block's width, and the common capsule sizes (0 reads them from the shape).
template <int kVectors, int kIn, int kOut>
struct Layout {
  using Block = Pack<kVectors>;
  static constexpr int kRows = 8 / kVectors;  // Eight sums in flight hide the multipliers' latency.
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

template <class Sizes>
HWY_NOINLINE void sum_votes(const RoutingShape& shape, const RoutingSweep& sweep) {
  using Block = typename Sizes::Block;
  constexpr int64_t kLanes = Block::kLanes;
  const int64_t in = Sizes::in(shape);
  const int64_t rows = shape.parents * Sizes::out(shape);
  float* result = sweep.result;
  for (int64_t n = 0; n < sweep.children; ++n) {
    const float* u = sweep.u + n * in * kLanes;
    const float* weight = sweep.weight + n * rows * in;
    for_blocks<Sizes::kRows>(rows, [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
      Block votes[size()];
      products<Sizes::kFixedIn>(votes, in, weight + first * in, in, 1, u, kLanes);
      float* sums = result + first * kLanes;
      FLASHCAPS_UNROLL
      for (int r = 0; r < size(); ++r) (Block::load(sums + r * kLanes) + votes[r]).store(sums + r * kLanes);
    });
  }
}

// A child's votes can be weighted only once all its logits are known. So they wait in `held`, and are added while
// the next children's are computed: the memory traffic of one then hides behind the arithmetic of the other.
template <class Sizes, bool kBackward>
HWY_NOINLINE void sum_weighted_votes(const RoutingShape& shape, const RoutingSweep& sweep) {
  using Block = typename Sizes::Block;
  constexpr int64_t kLanes = Block::kLanes;
  const int64_t in = Sizes::in(shape);
  const int64_t out = Sizes::out(shape);
  const int64_t parents = shape.parents;
  const int64_t state = parents * out * kLanes;
  const Scratch scratch(kTogether * (state + 2 * parents * kLanes));
  std::fill_n(scratch.get(), kTogether * (state + 2 * parents * kLanes), 0.0F);
  float* held = scratch.get();                                    // [K,slot,O,L]
  float* shares = held + kTogether * state;                       // [slot,K,L]: logits, then the held votes' weights
  float* grad_couplings = shares + kTogether * parents * kLanes;  // [slot,K,L]

  for (int64_t first_child = 0; first_child < sweep.children; first_child += kTogether) {
    const int64_t count = std::min(kTogether, sweep.children - first_child);
    for (int64_t k = 0; k < parents; ++k) {
      float* result = sweep.result + k * out * kLanes;
      const float* guide = sweep.guide + k * out * kLanes;
      const float* grad_sums = kBackward ? sweep.grad_sums + k * out * kLanes : nullptr;
      for (int64_t slot = 0; slot < count; ++slot) {
        const float* u = sweep.u + (first_child + slot) * in * kLanes;
        const float* weight = sweep.weight + ((first_child + slot) * parents + k) * out * in;
        float* waiting = held + (k * kTogether + slot) * out * kLanes;
        const int64_t share = (slot * parents + k) * kLanes;
        Block logit = Block::all(0);
        Block grad_coupling = Block::all(0);
        for_blocks<Sizes::kRows>(out, [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
          Block votes[size()];
          products<Sizes::kFixedIn>(votes, in, weight + first * in, in, 1, u, kLanes);
          const Block held_share = Block::load(shares + share);
          FLASHCAPS_UNROLL
          for (int r = 0; r < size(); ++r) {
            const int64_t at = (first + r) * kLanes;
            Block::load(result + at).plus_product(held_share, Block::load(waiting + at)).store(result + at);
            votes[r].store(waiting + at);
            logit = logit.plus_product(votes[r], Block::load(guide + at));
            if constexpr (kBackward) grad_coupling = grad_coupling.plus_product(votes[r], Block::load(grad_sums + at));
          }
        });
        logit.store(shares + share);
        if constexpr (kBackward) grad_coupling.store(grad_couplings + share);
      }
    }
    for (int64_t slot = 0; slot < count; ++slot) {
      const int64_t at = slot * parents * kLanes;
      softmax<Block>(shares + at, parents);
      if constexpr (kBackward) {
        float* factors = sweep.factors + (first_child + slot) * parents * 2 * kLanes;
        softmax_backward<Block>(shares + at, grad_couplings + at, parents, factors);
      }
    }
  }
  for (int64_t k = 0; k < parents; ++k) {
    for (int64_t slot = 0; slot < kTogether; ++slot) {
      const Block share = Block::load(shares + (slot * parents + k) * kLanes);
      for (int64_t o = 0; o < out; ++o) {
        float* sum = sweep.result + (k * out + o) * kLanes;
        Block::load(sum)
            .plus_product(share, Block::load(held + ((k * kTogether + slot) * out + o) * kLanes))
            .store(sum);
      }
    }
  }
}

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
        for (int64_t block = 0; block < blocks_; ++block) {
          for (int64_t slot = 0; slot < count; ++slot) form_grad_votes(first + slot, slot, k, block);
        }
        for (int64_t slot = 0; slot < count; ++slot) {
          add_grad_child(first + slot, slot, k);
          write_grad_weight(first + slot, slot, k);
        }
      }
      store_grad_children(first, count);
    }
  }

 private:
  using Block = typename Sizes::Block;
  static constexpr int64_t kLanes = Block::kLanes;
  // The weight's gradient sums over samples, so there the lanes hold dimensions of a child, for two samples.
  using Paired = Pack<kBlockVectors>;
  static constexpr int64_t kPairedDims = Paired::kLanes / 2;

  int64_t in() const { return Sizes::in(shape_); }
  int64_t out() const { return Sizes::out(shape_); }
  int64_t padded_in() const { return round_up(in(), kPairedDims); }

  float* child(int64_t slot) const { return children_.get() + slot * kRoutingGroup * padded_in(); }
  float* grad_child(int64_t slot) const { return grad_children_.get() + slot * in() * kRoutingGroup; }
  float* grad_votes(int64_t slot) const { return grad_votes_.get() + slot * out() * kRoutingGroup; }

  void load_children(int64_t first, int64_t count) const {
    for (int64_t b = 0; b < pass_.samples; ++b) {
      for (int64_t slot = 0; slot < count; ++slot) {
        const float* HWY_RESTRICT u = pass_.u + (b * shape_.children + first + slot) * in();
        float* HWY_RESTRICT to = child(slot) + b / 2 * padded_in() * 2 + b % 2;
        hwy::Prefetch(u + kTogether * in());
        for (int64_t i = 0; i < in(); ++i) to[2 * i] = u[i];
      }
    }
    std::fill_n(grad_children_.get(), count * in() * kRoutingGroup, 0.0F);
  }

  void store_grad_children(int64_t first, int64_t count) const {
    for (int64_t b = 0; b < pass_.samples; ++b) {
      float* grad = pass_.grad_u + (b * shape_.children + first) * in();
      hwy::Prefetch(grad + kTogether * in());
      for (int64_t j = 0; j < count * in(); ++j) grad[j] = grad_children_.get()[j * kRoutingGroup + b];
    }
  }

  HWY_INLINE void form_grad_votes(int64_t n, int64_t slot, int64_t k, int64_t block) const {
    const int64_t state_step = blocks_ * shape_.parents * out() * kLanes;
    const int64_t factor_step = blocks_ * shape_.children * shape_.parents * 2 * kLanes;
    const float* factors = pass_.factors + ((block * shape_.children + n) * shape_.parents + k) * 2 * kLanes;
    for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
      const float* state = pass_.states + ((block * shape_.parents + k) * out() + first) * kLanes;
      Block grads[size()];
      FLASHCAPS_UNROLL
      for (int r = 0; r < size(); ++r) grads[r] = Block::load(state + r * kLanes);
      for (int64_t term = 0; term < 2 * (shape_.iterations - 1); ++term) {
        const float* factor_at = factors + term / 2 * factor_step + term % 2 * kLanes;
        if (first == 0) hwy::Prefetch(factor_at + 2 * kLanes);
        const Block factor = Block::load(factor_at);
        state += state_step;
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) grads[r] = grads[r].plus_product(factor, Block::load(state + r * kLanes));
      }
      float* to = grad_votes(slot) + first * kRoutingGroup + block * kLanes;
      FLASHCAPS_UNROLL
      for (int r = 0; r < size(); ++r) grads[r].store(to + r * kRoutingGroup);
    });
  }

  HWY_NOINLINE void add_grad_child(int64_t n, int64_t slot, int64_t k) const {
    const float* weight = pass_.weight + (n * shape_.parents + k) * out() * in();
    for (int64_t j = 0; j < out() * in(); j += kLineFloats) hwy::Prefetch(weight + out() * in() + j);
    for (int64_t lane = 0; lane < blocks_ * kLanes; lane += kLanes) {
      for_blocks<Sizes::kRows>(in(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        Block grads[size()];
        products(grads, out(), weight + first, 1, in(), grad_votes(slot) + lane, kRoutingGroup);
        float* to = grad_child(slot) + first * kRoutingGroup + lane;
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) (Block::load(to + r * kRoutingGroup) + grads[r]).store(to + r * kRoutingGroup);
      });
    }
  }

  HWY_NOINLINE void write_grad_weight(int64_t n, int64_t slot, int64_t k) const {
    float* grad_weight = pass_.grad_weight + (n * shape_.parents + k) * out() * in();
    for (int64_t j = 0; j < out() * in(); j += kLineFloats) hwy::Prefetch(grad_weight + out() * in() + j);
    const Floats tag;
    for (int64_t i = 0; i < in(); i += kPairedDims) {
      const int64_t width = std::min(kPairedDims, in() - i);
      for_blocks<8 / kBlockVectors>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        Paired grads[size()];
        products<0, true>(grads, ceil_div(pass_.samples, 2), grad_votes(slot) + first * kRoutingGroup, kRoutingGroup, 2,
                          child(slot) + 2 * i, 2 * padded_in());
        FLASHCAPS_UNROLL
        for (int r = 0; r < size(); ++r) {
          const auto low = grads[r].parts[0];
          const auto high = grads[r].parts[kBlockVectors - 1];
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
  const Scratch children_{kTogether * kRoutingGroup * padded_in()};  // [slot,group/2,padded I,2]
  const Scratch grad_children_{kTogether * in() * kRoutingGroup};    // [slot,I,group]
  const Scratch grad_votes_{kTogether * out() * kRoutingGroup};      // [slot,O,group], for one parent
};

}  // namespace

void sweep_children(const RoutingShape& shape, const RoutingSweep& sweep) {
  std::fill_n(sweep.result, shape.parents * shape.out_dims * lanes(shape), 0.0F);
  with_layout(shape, [&]<class Sizes>(Sizes) HWY_ATTR {
    if (sweep.guide == nullptr) return sum_votes<Sizes>(shape, sweep);
    if (sweep.grad_sums == nullptr) return sum_weighted_votes<Sizes, false>(shape, sweep);
    sum_weighted_votes<Sizes, true>(shape, sweep);
  });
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
HWY_EXPORT(sweep_children);
HWY_EXPORT(vote_gradients);

int64_t routing_lanes(const RoutingShape& shape) { return HWY_DYNAMIC_DISPATCH(lanes)(shape); }

void run_sweep(const RoutingShape& shape, const RoutingSweep& sweep) {
  HWY_DYNAMIC_DISPATCH(sweep_children)(shape, sweep);
}

void run_vote_gradients(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child) {
  HWY_DYNAMIC_DISPATCH(vote_gradients)(shape, pass, first_child, last_child);
}

}  // namespace flashcaps::kernels
#endif
