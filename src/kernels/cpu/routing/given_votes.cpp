// A vote's dimensions fill the lanes, so votes are read where they lie. A number for each vote, a share, is laid out
// [rivals,columns]: the rivals are the softmax's axis, and the columns are the other axis of all the group's samples.
// So no shape leaves the lanes of the softmax idle.
#include <span>
#include <vector>

#include "kernels/cpu/routing/votes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing/given_votes.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/routing/rows-inl.h"
#include "kernels/cpu/routing/softmax-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Vector = Pack<1>;

class VotesInPlace final : public Votes {
 public:
  VotesInPlace(const VotesSetup& setup, const GivenVotes& votes, float* kept, float* grads)
      : setup_(setup), votes_(votes), kept_(kept), grads_(grads) {}

  int64_t most_samples() const override { return most_; }

  void start(const SampleGroup& group) override {
    samples_ = group.samples;
    width_ = round_up(samples_ * columns_, kVectorLanes);
    sweeps_ = 0;
    terms_.clear();
    const int64_t column_step = form_.over_children ? votes_.parent_step : votes_.child_step;
    int64_t image = group.first / votes_.places, place = group.first % votes_.places, column = 0;
    for (int64_t b = 0; b < samples_; ++b) {
      sample_votes_[b] = image * votes_.image_step + place * votes_.place_step;
      if (++place == votes_.places) place = 0, ++image;
      for (int64_t own = 0; own < columns_; ++own, ++column) {
        column_votes_[column] = sample_votes_[b] + own * column_step;
        column_parents_[column] = (b * parents_ + (form_.over_children ? own : 0)) * dims_;
      }
    }
    for (std::vector<int64_t>* offsets : {&column_votes_, &column_parents_})
      std::fill(offsets->begin() + column, offsets->begin() + width_, (*offsets)[column - 1]);
    own_kept_ = kept_ + group.first * rivals_ * columns_ * form_.kept_shares(shape_.iterations);
    if (grads_ != nullptr) return restore_shares();
    if (!form_.cosine || last_ == 0) return;
    multiply<true>(nullptr, scales());
    for_shares([&](int64_t at)
                   FLASHCAPS_INLINE_LAMBDA { scale_of_vote(Vector::load(scales() + at)).store(scales() + at); });
    if (stretches_) exchange<true>(scales());
  }

  void sweep(const float* guide, float* /*softmax*/, float* sums) override {
    if (guide == nullptr) return add_up<true>(&uniform_, sums);
    float* shares = couplings(++sweeps_);
    if (grads_ == nullptr) find_couplings(guide, shares);
    add_up<false>(shares, sums);
  }

  void sweep_backward(int64_t iteration, const float* guide, const float* /*softmax*/, const float* grad_sums,
                      float* grad_guide) override {
    if (iteration > 0) terms_.push_back({couplings(iteration), grad_sums});
    if (grad_guide == nullptr) return write_gradients(grad_sums, iteration == 0 ? uniform_ : 0);
    float* grads = grad_logits(iteration);
    multiply<false>(grad_sums, grads);
    for (int64_t at = 0; at < width_; at += kVectorLanes)
      softmax_backward<Vector>(couplings(iteration) + at, grads + at, rivals_, width_);
    if (form_.cosine) {
      for_shares([&](int64_t at) FLASHCAPS_INLINE_LAMBDA {
        cosine_backward<Vector>(logits(iteration) + at, scales() + at, grads + at, stretch() + at);
      });
    }
    terms_.push_back({grads, guide});
    add_up<false>(grads, grad_guide);
  }

 private:
  struct Term {
    const float* factors;  // Shares.
    const float* vectors;  // [samples,K,O]
  };

  // Arrays of shares. A forward needs only two, and a backward keeps three for each iteration after the first.
  float* plane(int64_t index) const { return shares_.get() + index * rivals_ * most_width_; }
  float* scales() const { return plane(0); }
  float* stretch() const { return plane(1); }
  float* couplings(int64_t iteration) const { return plane(grads_ != nullptr ? 3 * iteration - 1 : 1); }
  float* grad_logits(int64_t iteration) const { return plane(3 * iteration); }
  float* logits(int64_t iteration) const { return plane(3 * iteration + 1); }

  template <class Body>
  HWY_INLINE void for_shares(const Body& body) const {
    for (int64_t at = 0; at < rivals_ * width_; at += kVectorLanes) body(at);
  }

  // Copies an array of shares to the next place among the kept ones, or from there. Those have no padding.
  template <bool kKeeps>
  HWY_NOINLINE void exchange(float* shares) {
    const int64_t count = samples_ * columns_;
    for (int64_t rival = 0; rival < rivals_; ++rival, shares += width_, own_kept_ += count) {
      for_dims(count, [&](int64_t at, auto piece) FLASHCAPS_INLINE_LAMBDA {
        kKeeps ? piece.store(Vector::load(shares + at), own_kept_ + at) : piece.load(own_kept_ + at).store(shares + at);
      });
    }
  }

  void restore_shares() {
    sweeps_ = form_.detach ? last_ - 1 : 0;
    if (stretches_) {
      exchange<false>(scales());
      std::fill_n(stretch(), rivals_ * width_, 0.0F);
    }
    for (int64_t iteration = std::max<int64_t>(sweeps_, 0) + 1; iteration <= last_; ++iteration) {
      if (stretches_) exchange<false>(logits(iteration));
      exchange<false>(couplings(iteration));
    }
  }

  void find_couplings(const float* guide, float* shares) {
    multiply<false>(guide, shares);
    if (form_.cosine) {
      for_shares([&](int64_t at) FLASHCAPS_INLINE_LAMBDA {
        (Vector::load(shares + at) * Vector::load(scales() + at)).store(shares + at);
      });
    }
    if (stretches_) exchange<true>(shares);
    for_blocks<2>(width_ / kVectorLanes, [&](int64_t vector, auto size) FLASHCAPS_INLINE_LAMBDA {
      softmax<Pack<size()>>(shares + vector * kVectorLanes, rivals_, width_, form_.leaky);
    });
    if (!form_.detach || sweeps_ == last_) exchange<true>(shares);
  }

  // Calls body(offset of the first child's vote, of its share, step between shares, offset in [samples,K,O]).
  template <class Body>
  HWY_INLINE void for_parents(const Body& body) const {
    const int64_t parent_step = form_.over_children ? 1 : width_, child_step = form_.over_children ? width_ : 1;
    const int64_t parents = parents_, dims = dims_, vote_step = votes_.parent_step;
    for (int64_t b = 0, at = 0; b < samples_; ++b) {
      for (int64_t k = 0, vote = sample_votes_[b], share = b * columns_; k < parents;
           ++k, vote += vote_step, share += parent_step, at += dims)
        body(vote, share, child_step, at);
    }
  }

  // Each vote's product with its parent's vector, or with itself.
  template <bool kWithItself>
  HWY_NOINLINE void multiply(const float* vectors, float* shares) const {
    const int64_t vote_step = form_.over_children ? votes_.child_step : votes_.parent_step;
    const int64_t vector_step = form_.over_children ? 0 : dims_;
    const int64_t dims = dims_, rivals = rivals_, width = width_;
    for (int64_t first = 0; first < width; first += kVectorLanes) {
      const auto of_vote = [own = &column_votes_[first]](int i) FLASHCAPS_INLINE_LAMBDA { return own[i]; };
      const auto of_parent = [own = &column_parents_[first]](int i) FLASHCAPS_INLINE_LAMBDA { return own[i]; };
      const auto multiply_by = [&](const float* right, int64_t step, const auto& offset) FLASHCAPS_INLINE_LAMBDA {
        const float* left = votes_.data;
        for (int64_t rival = 0; rival < rivals; ++rival, left += vote_step, right += step)
          dot_products(dims, left, of_vote, right, offset).store(shares + rival * width + first);
      };
      if constexpr (kWithItself) {
        multiply_by(votes_.data, vote_step, of_vote);
      } else if (of_parent(0) == of_parent(kVectorLanes - 1)) {
        multiply_by(vectors + of_parent(0), vector_step, [](int) { return 0; });
      } else {
        multiply_by(vectors, vector_step, of_parent);
      }
    }
  }

  // totals [samples,K,O] = Σ share × vote. If kUniform, all have the first share.
  template <bool kUniform>
  HWY_NOINLINE void add_up(const float* shares, float* totals) const {
    constexpr int kChains = 4;  // Of sums that need not wait for each other.
    const int64_t children = shape_.children, dims = dims_, vote_step = votes_.child_step;
    const float* votes = votes_.data;
    // While it computes, it fetches the next group's votes, or in a backward the places of this one's gradients.
    const float* soon = terms_.empty() ? votes + to_next_group_ : grads_;
    for_parents([&](int64_t vote, int64_t share, int64_t share_step, int64_t at) FLASHCAPS_INLINE_LAMBDA {
      for_dims(dims, [&](int64_t o, auto piece) FLASHCAPS_INLINE_LAMBDA {
        const Vector zero = Vector::all(0);
        Vector sums[kChains] = {zero, zero, zero, zero};
        int64_t own = vote + o;
        const float* factor = shares + (kUniform ? 0 : share);
        for_blocks<kChains>(children, [&](int64_t /*first*/, auto size) FLASHCAPS_INLINE_LAMBDA {
          FLASHCAPS_UNROLL
          for (int n = 0; n < size(); ++n, own += vote_step, factor += kUniform ? 0 : share_step) {
            if constexpr (!kUniform && std::is_same_v<decltype(piece), WholeVector>) prefetch_to_l2(soon + own);
            sums[n] = sums[n].plus_product(Vector::all(*factor), piece.load(votes + own));
          }
        });
        piece.store((sums[0] + sums[1]) + (sums[2] + sums[3]), totals + at + o);
      });
    });
  }

  HWY_NOINLINE void write_gradients(const float* grad_sums, float common_factor) const {
    constexpr int kTogether = 8;
    const int64_t children = shape_.children, dims = dims_, vote_step = votes_.child_step;
    const float *votes = votes_.data, *stretches = stretches_ ? stretch() : nullptr;
    float* const grad_votes = grads_;
    const std::span terms(terms_);
    for_parents([&](int64_t vote, int64_t share, int64_t share_step, int64_t at) FLASHCAPS_INLINE_LAMBDA {
      for_blocks<kTogether>(children, [&](int64_t first, auto size) FLASHCAPS_INLINE_LAMBDA {
        for_dims(dims, [&](int64_t o, auto piece) FLASHCAPS_INLINE_LAMBDA {
          Vector grads[size()];
          const auto add = [&](const float* shares, const auto& vector_of) FLASHCAPS_INLINE_LAMBDA {
            const float* factors = as_one_address(shares + share + first * share_step);
            FLASHCAPS_UNROLL
            for (int n = 0; n < size(); ++n)
              grads[n] = grads[n].plus_product(Vector::all(factors[n * share_step]), vector_of(n));
          };
          const int64_t own = vote + first * vote_step + o;
          FLASHCAPS_UNROLL
          for (Vector& grad : grads) grad = Vector::all(common_factor) * piece.load(grad_sums + at + o);
          for (const Term& term : terms)
            add(term.factors,
                [vector = piece.load(term.vectors + at + o)](int) FLASHCAPS_INLINE_LAMBDA { return vector; });
          if (stretches != nullptr)
            add(stretches, [&](int n) FLASHCAPS_INLINE_LAMBDA { return piece.load(votes + own + n * vote_step); });
          FLASHCAPS_UNROLL
          for (int n = 0; n < size(); ++n) piece.store(grads[n], grad_votes + own + n * vote_step);
        });
      });
    });
  }

  static constexpr int64_t kGroupFloats = 4096;  // Of votes, so that with all else they stay in the first cache.
  const VotesSetup setup_;
  const GivenVotes votes_;
  float* const kept_;
  float* const grads_;
  const RoutingShape shape_ = setup_.shape;
  const RoutingForm form_ = setup_.form;
  const float uniform_ = form_.first_coupling(shape_);
  const bool stretches_ = setup_.stretches();
  const int64_t last_ = shape_.iterations - 1;
  const int64_t parents_ = shape_.parents, dims_ = shape_.out_dims;
  const int64_t rivals_ = form_.over_children ? shape_.children : parents_;
  const int64_t columns_ = form_.over_children ? parents_ : shape_.children;  // Of one sample.
  const int64_t most_ = std::min(
      shape_.batch, std::max({int64_t{1}, kLineFloats / columns_, kGroupFloats / (rivals_ * columns_ * dims_)}));
  const int64_t most_width_ = round_up(most_ * columns_, kVectorLanes);
  // Large samples would only push themselves out of the cache.
  const int64_t to_next_group_ = most_ * rivals_ * columns_ * dims_ > 16 * kGroupFloats
                                     ? 0
                                     : most_*(votes_.places > 1 ? votes_.place_step : votes_.image_step);
  const Scratch shares_{(grads_ != nullptr ? 3 * shape_.iterations - 1 : 2) * rivals_ * most_width_};
  // Offsets in the votes, and in an array [samples,K,O].
  std::vector<int64_t> sample_votes_ = std::vector<int64_t>(most_);
  std::vector<int64_t> column_votes_ = std::vector<int64_t>(most_width_);
  std::vector<int64_t> column_parents_ = column_votes_;
  std::vector<Term> terms_;
  float* own_kept_ = nullptr;
  int64_t samples_ = 0;
  int64_t width_ = 0;  // The group's columns, padded with the last one.
  int64_t sweeps_ = 0;
};

}  // namespace

std::unique_ptr<Votes> make_given_votes(const VotesSetup& setup, const GivenVotes& votes, float* kept, float* grads) {
  return std::make_unique<VotesInPlace>(setup, votes, kept, grads);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(make_given_votes);

std::unique_ptr<Votes> given_votes(const VotesSetup& setup, const GivenVotes& votes, float* kept, float* grads) {
  return HWY_DYNAMIC_DISPATCH(make_given_votes)(setup, votes, kept, grads);
}

}  // namespace flashcaps::kernels
#endif
