#include "kernels/cpu/routing/sweeps.h"
#include "kernels/cpu/support.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing/vote_gradients.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/routing/layout-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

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
    for (int64_t piece = 0; piece < (pass_.terms + 1) * blocks_; ++piece) {
      std::copy_n(pass_.states + (piece * shape_.parents + k) * size, size, states_.get() + piece * size);
    }
  }

  HWY_NOINLINE void form_grad_votes(int64_t n, int64_t k) const {
    const int64_t state_step = blocks_ * out() * kLanes;
    const int64_t factor_step = blocks_ * shape_.children * shape_.parents * kLanes;
    const int64_t to_next = (k + 1 < shape_.parents ? shape_.children : kTogether - k * shape_.children) * kLanes;
    for (int64_t block = 0; block < blocks_; ++block) {
      for_blocks<Sizes::kRows>(out(), [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        const float* factors = pass_.factors + ((block * shape_.parents + k) * shape_.children + n) * kLanes;
        const float* state = states_.get() + (block * out() + first) * kLanes;
        Block grads[size()];
        if (pass_.stretch == nullptr) {
          FLASHCAPS_UNROLL
          for (int r = 0; r < size(); ++r) grads[r] = Block::load(state + r * kLanes);
        } else {
          const float* own = pass_.stretch + (factors - pass_.factors);
          for (int64_t j = 0; first == 0 && j < kLanes; j += kLineFloats) prefetch_to_l2(own + to_next + j);
          products<Sizes::kFixedIn>(grads, in(), pass_.weight + ((n * shape_.parents + k) * out() + first) * in(), in(),
                                    1, pass_.spread_u + (block * shape_.children + n) * in() * kLanes, kLanes);
          FLASHCAPS_UNROLL
          for (int r = 0; r < size(); ++r)
            grads[r] = Block::load(state + r * kLanes).plus_product(Block::load(own), grads[r]);
        }
        for (int64_t term = 0; term < pass_.terms; ++term, factors += factor_step) {
          for (int64_t j = 0; first == 0 && j < kLanes; j += kLineFloats) prefetch_to_l2(factors + to_next + j);
          const Block factor = Block::load(factors);
          state += state_step;
          FLASHCAPS_UNROLL
          for (int r = 0; r < size(); ++r) grads[r] = grads[r].plus_product(factor, Block::load(state + r * kLanes));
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
  const Scratch children_{kTogether * kRoutingGroup * padded_in()};  // [slot,group/2,padded I,2]
  const Scratch grad_children_{kTogether * in() * kRoutingGroup};    // [slot,I,group]
  const Scratch states_{(pass_.terms + 1) * out() * kRoutingGroup};  // [terms + 1,blocks,O,L], of one parent
  const Scratch grad_votes_{out() * kRoutingGroup};                  // [O,group], of one child and parent
};

}  // namespace

void multiply_out(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child) {
  with_layout(shape,
              [&]<class Sizes>(Sizes) HWY_ATTR { VoteGradientPass<Sizes>(shape, pass).run(first_child, last_child); });
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(multiply_out);

void run_vote_gradients(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child) {
  HWY_DYNAMIC_DISPATCH(multiply_out)(shape, pass, first_child, last_child);
}

}  // namespace flashcaps::kernels
#endif
