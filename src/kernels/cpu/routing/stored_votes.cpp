// Children fill the L lanes of a vector, and L children are a block. So no size of batch or capsule leaves a lane idle.
#include <vector>

#include "kernels/cpu/routing/votes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing/stored_votes.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/routing/softmax-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Lanes = Pack<1>;
constexpr int64_t kLanes = kVectorLanes;

// A matrix of vectors. Its steps count vectors.
struct LaneMatrix {
  float* data;
  int64_t row_step;
  int64_t column_step = 1;

  float* at(int64_t row, int64_t column) const { return data + (row * row_step + column * column_step) * kLanes; }
  LaneMatrix transposed() const { return {data, column_step, row_step}; }
};

// result = left · right in each lane, or added to it.
HWY_NOINLINE void multiply_lanes(int64_t rows, int64_t columns, int64_t depth, const LaneMatrix left,
                                 const LaneMatrix right, const LaneMatrix result, bool add) {
  const auto tile = [&](int64_t row, auto height, int64_t column, auto width) FLASHCAPS_INLINE_LAMBDA {
    Lanes sums[height()][width()];
    FLASHCAPS_UNROLL
    for (int j = 0; j < height() * width(); ++j) {
      sums[j / width()][j % width()] =
          add ? Lanes::load(result.at(row + j / width(), column + j % width())) : Lanes::all(0);
    }
    for (int64_t d = 0; d < depth; ++d) {
      FLASHCAPS_UNROLL
      for (int j = 0; j < height() * width(); ++j) {
        Lanes& sum = sums[j / width()][j % width()];
        sum = sum.plus_product(Lanes::load(left.at(row + j / width(), d)),
                               Lanes::load(right.at(d, column + j % width())));
      }
    }
    FLASHCAPS_UNROLL
    for (int j = 0; j < height() * width(); ++j)
      sums[j / width()][j % width()].store(result.at(row + j / width(), column + j % width()));
  };
  for_blocks<2>(rows, [&](int64_t row, auto height) FLASHCAPS_INLINE_LAMBDA {
    for_blocks<8 / decltype(height)::value>(
        columns, [&](int64_t column, auto width) FLASHCAPS_INLINE_LAMBDA { tile(row, height, column, width); });
  });
}

class StoredVotes final : public Votes {
 public:
  explicit StoredVotes(const VotesSetup& setup) : setup_(setup) {}

  int64_t most_samples() const override { return most_; }

  void start(const SampleGroup& group) override {
    group_ = group;
    terms_.clear();
    setup_.parallel_for(blocks_, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch children(group.samples * in_ * kLanes);
      const Scratch weights(piece_ * in_ * kLanes);
      for (int64_t block = begin; block < end; ++block) {
        load_children(block, children.get());
        for (int64_t first = 0; first < rows_; first += piece_) {
          const int64_t count = load_weights(block, first, weights.get());
          multiply_lanes(group.samples, count, in_, {children.get(), in_}, {weights.get(), 1, in_},
                         {votes(block, 0) + first * kLanes, sample_step_}, false);
        }
        for (int64_t b = 0; form_.cosine && b < group.samples; ++b) measure_votes(block, b);
      }
    });
  }

  void sweep(const float* guide, float* softmax, float* sums) override {
    add_up(sums, softmax, [&](int64_t block, int64_t b, float* shares, float* fields) HWY_ATTR {
      if (guide == nullptr) return static_cast<void>(std::fill_n(shares, parents_ * kLanes, uniform_));
      find_logits(block, b, guide, shares);
      couple<Lanes>(form_, shares, parents_, kLanes, fields);
    });
    for (int64_t job = 0; softmax != nullptr && job < group_.samples * slices_; ++job)
      join_softmax(softmax_.get() + job * fields_, parents_, softmax + job / slices_ * fields_);
  }

  void sweep_backward(int64_t iteration, const float* guide, const float* softmax, const float* grad_sums,
                      float* grad_guide) override {
    if (iteration == 0) return write_gradients(grad_sums, uniform_);
    const int64_t term = std::ssize(terms_);
    terms_.insert(terms_.end(), {grad_sums, guide});
    add_up(grad_guide, softmax, [&](int64_t block, int64_t b, float* shares, float* fields) HWY_ATTR {
      float* couplings = factors(block, b, term);
      find_logits(block, b, guide, couplings);
      float* logits = stretches_ ? factors(block, b, term + 1) : nullptr;
      if (stretches_) std::copy_n(couplings, parents_ * kLanes, logits);
      agree(block, b, grad_sums, shares);
      couple_backward<Lanes>(form_, couplings, shares, parents_, kLanes, fields);
      for (int64_t at = 0; stretches_ && at < parents_ * kLanes; at += kLanes)
        cosine_backward<Lanes>(logits + at, scales(block, b) + at, shares + at, stretch(block, b) + at);
      if (grad_guide != nullptr) std::copy_n(shares, parents_ * kLanes, factors(block, b, term + 1));
    });
    if (grad_guide == nullptr) write_gradients(grad_sums, 0);
  }

 private:
  int64_t children_in(int64_t block) const { return std::min(kLanes, shape_.children - block * kLanes); }
  // [K × O,L]
  float* votes(int64_t block, int64_t b) const { return votes_.get() + (block * most_ + b) * sample_step_ * kLanes; }
  // [K,L]
  float* factors(int64_t block, int64_t b, int64_t term) const {
    return factors_.get() + ((block * most_ + b) * planes_ + term) * parents_ * kLanes;
  }
  // The same, with cosine agreement.
  float* scales(int64_t block, int64_t b) const { return factors(block, b, most_terms_); }
  float* stretch(int64_t block, int64_t b) const { return factors(block, b, most_terms_ + 1); }

  HWY_NOINLINE void measure_votes(int64_t block, int64_t b) const {
    const float* vote = votes(block, b);
    for (int64_t at = 0; at < parents_ * kLanes; at += kLanes) {
      Lanes square = Lanes::all(0);
      for (int64_t o = 0; o < out_; ++o, vote += kLanes)
        square = square.plus_product(Lanes::load(vote), Lanes::load(vote));
      scale_of_vote(square).store(scales(block, b) + at);
      Lanes::all(0).store(stretch(block, b) + at);
    }
  }

  // -> [samples,I,L]
  void load_children(int64_t block, float* to) const {
    if (children_in(block) < kLanes) std::fill_n(to, group_.samples * in_ * kLanes, 0.0F);
    for (int64_t b = 0; b < group_.samples; ++b) {
      transpose(group_.u + (b * shape_.children + block * kLanes) * in_, in_, children_in(block), in_,
                to + b * in_ * kLanes, kLanes);
    }
  }

  // -> [rows,I,L]. Returns the rows, which are a piece or fewer.
  HWY_NOINLINE int64_t load_weights(int64_t block, int64_t first_row, float* to) const {
    const int64_t count = std::min(piece_, rows_ - first_row);
    if (children_in(block) < kLanes) std::fill_n(to, count * in_ * kLanes, 0.0F);
    transpose(setup_.weight + (block * kLanes * rows_ + first_row) * in_, rows_ * in_, children_in(block), count * in_,
              to, kLanes);
    return count;
  }

  // vectors [samples,K,O] -> their products with the votes, [K,L]
  HWY_INLINE void agree(int64_t block, int64_t b, const float* vectors, float* to) const {
    const float* vote = votes(block, b);
    vectors += b * rows_;
    for_blocks<4>(parents_, [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
      auto sums = Pack<size()>::all(0);
      for (int64_t row = first * out_; row < (first + 1) * out_; ++row) {
        FLASHCAPS_UNROLL
        for (int k = 0; k < size(); ++k) {
          sums.parts[k] = hn::MulAdd(hn::Set(Floats(), vectors[row + k * out_]),
                                     hn::Load(Floats(), vote + (row + k * out_) * kLanes), sums.parts[k]);
        }
      }
      sums.store(to + first * kLanes);
    });
  }

  HWY_INLINE void find_logits(int64_t block, int64_t b, const float* guide, float* to) const {
    agree(block, b, guide, to);
    for (int64_t at = 0; form_.cosine && at < parents_ * kLanes; at += kLanes)
      (Lanes::load(to + at) * Lanes::load(scales(block, b) + at)).store(to + at);
    if (form_.over_children) exclude_lanes(to, parents_, kLanes, children_in(block), kLanes);
  }

  // Any totals [samples,K,O] = Σ share × vote, where find_shares(block, sample, to, softmax in lanes) writes [K,L].
  template <class FindShares>
  void add_up(float* totals, const float* softmax, const FindShares& find_shares) const {
    setup_.parallel_for(group_.samples * slices_, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch shares(parents_ * kLanes);
      const Scratch sums(rows_ * kLanes);
      const Scratch fields(softmax != nullptr ? fields_ * kLanes : 0);
      for (int64_t job = begin; job < end; ++job) {
        const int64_t b = job / slices_;
        std::fill_n(sums.get(), rows_ * kLanes, 0.0F);
        if (softmax != nullptr) spread_fields(softmax + b * fields_, parents_, fields.get());
        for (int64_t block = job % slices_; block < blocks_; block += slices_) {
          find_shares(block, b, shares.get(), fields.get());
          if (totals == nullptr) continue;
          const float* vote = votes(block, b);
          float* sum = sums.get();
          for (int64_t k = 0; k < parents_; ++k) {
            const Lanes share = Lanes::load(shares.get() + k * kLanes);
            for (int64_t o = out_; o > 0; --o, vote += kLanes, sum += kLanes)
              Lanes::load(sum).plus_product(share, Lanes::load(vote)).store(sum);
          }
        }
        if (softmax != nullptr) collect_fields(fields.get(), parents_, softmax_.get() + job * fields_);
        for (int64_t row = 0; row < rows_; ++row)
          partials_.get()[job * rows_ + row] = hn::ReduceSum(Floats(), hn::Load(Floats(), sums.get() + row * kLanes));
      }
    });
    if (totals == nullptr) return;
    std::fill_n(totals, group_.samples * rows_, 0.0F);
    for (int64_t job = 0; job < group_.samples * slices_; ++job) {
      float* total = totals + job / slices_ * rows_;
      std::transform(total, total + rows_, partials_.get() + job * rows_, total, std::plus());
    }
  }

  // Replaces the votes by their gradients, in which all have the term common_factor × grad_sums.
  HWY_NOINLINE void form_grad_votes(int64_t block, int64_t b, const float* grad_sums, float common_factor) const {
    float* grads = votes(block, b);
    for (int64_t k = 0; k < parents_; ++k) {
      for_blocks<4>(out_, [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        const int64_t at = b * rows_ + k * out_ + first;
        const auto spread = [&](const float* vectors) FLASHCAPS_INLINE_LAMBDA {
          return Pack<size()>::from([&](int o) FLASHCAPS_INLINE_LAMBDA { return hn::Set(Floats(), vectors[at + o]); });
        };
        const auto repeat = [&](const float* shares) FLASHCAPS_INLINE_LAMBDA {
          return Pack<size()>::from([&](int)
                                        FLASHCAPS_INLINE_LAMBDA { return hn::Load(Floats(), shares + k * kLanes); });
        };
        float* own = grads + (k * out_ + first) * kLanes;
        auto sums = spread(grad_sums) * Pack<size()>::all(common_factor);
        for (int64_t term = 0; term < most_terms_; ++term)
          sums = sums.plus_product(spread(terms_[term]), repeat(factors(block, b, term)));
        if (stretches_) sums = sums.plus_product(Pack<size()>::load(own), repeat(stretch(block, b)));
        sums.store(own);
      });
    }
  }

  void write_gradients(const float* grad_sums, float common_factor) const {
    setup_.parallel_for(blocks_, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch children(group_.samples * in_ * kLanes);
      const Scratch grad_children(group_.samples * in_ * kLanes);
      const Scratch weights(piece_ * in_ * kLanes);
      for (int64_t block = begin; block < end; ++block) {
        load_children(block, children.get());
        for (int64_t b = 0; b < group_.samples; ++b) form_grad_votes(block, b, grad_sums, common_factor);
        for (int64_t first = 0; first < rows_; first += piece_) {
          const LaneMatrix grad_votes{votes(block, 0) + first * kLanes, sample_step_};
          const int64_t count = load_weights(block, first, weights.get());
          multiply_lanes(group_.samples, in_, count, grad_votes, {weights.get(), in_}, {grad_children.get(), in_},
                         first > 0);
          float* grads = setup_.grad_weight + (block * kLanes * rows_ + first) * in_;
          if (!group_.is_first) transpose(grads, rows_ * in_, children_in(block), count * in_, weights.get(), kLanes);
          multiply_lanes(count, in_, group_.samples, grad_votes.transposed(), {children.get(), in_},
                         {weights.get(), in_}, !group_.is_first);
          transpose(weights.get(), kLanes, count * in_, children_in(block), grads, rows_ * in_);
        }
        for (int64_t b = 0; b < group_.samples; ++b) {
          transpose(grad_children.get() + b * in_ * kLanes, kLanes, in_, children_in(block),
                    group_.grad_u + (b * shape_.children + block * kLanes) * in_, in_);
        }
      }
    });
  }

  static constexpr int64_t kGroupFloats = 4 << 20;
  const VotesSetup setup_;
  const RoutingShape shape_ = setup_.shape;
  const int64_t parents_ = shape_.parents, in_ = shape_.in_dims, out_ = shape_.out_dims;
  const RoutingForm form_ = setup_.form;
  const float uniform_ = form_.first_coupling(shape_);
  const int64_t fields_ = parents_ * kSoftmaxFields;  // Of a sample.
  const int64_t rows_ = parents_ * out_;
  const int64_t sample_step_ =
      rows_ | 2;  // Not a power of two, at which samples would compete for the same cache sets.
  const int64_t piece_ = std::max<int64_t>(8, 512 / in_ / 8 * 8);  // Rows of the weights at a time.
  const int64_t blocks_ = ceil_div(shape_.children, kLanes);
  // A group's votes take at most 16 MiB, or else as much as the weights.
  const int64_t groups_ =
      ceil_div(shape_.batch, std::clamp<int64_t>(std::max(kGroupFloats / (blocks_ * kLanes * rows_), in_), 1, 32));
  const int64_t most_ = ceil_div(shape_.batch, groups_);
  // The blocks are cut by shape alone and the slices added in order, so the thread count cannot change a result.
  const int64_t slices_ = std::clamp<int64_t>(blocks_ / 16, 1, ceil_div(8, most_));
  const int64_t most_terms_ = setup_.grad_weight != nullptr ? setup_.gradient_terms() : 0;
  const bool stretches_ = most_terms_ > 0 && setup_.stretches();
  const int64_t planes_ = most_terms_ + (form_.cosine ? 2 : 0);
  const Scratch votes_{blocks_ * most_ * sample_step_ * kLanes};
  const Scratch factors_{blocks_ * most_ * planes_ * parents_ * kLanes};
  const Scratch partials_{most_ * slices_ * rows_};
  const Scratch softmax_{form_.over_children ? most_ * slices_ * fields_ : 0};
  SampleGroup group_{};
  std::vector<const float*> terms_;  // Their vectors.
};

}  // namespace

std::unique_ptr<Votes> make_stored_votes(const VotesSetup& setup) { return std::make_unique<StoredVotes>(setup); }

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(make_stored_votes);

std::unique_ptr<Votes> stored_votes(const VotesSetup& setup) { return HWY_DYNAMIC_DISPATCH(make_stored_votes)(setup); }

}  // namespace flashcaps::kernels
#endif
