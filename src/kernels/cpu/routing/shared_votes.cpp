// Where children share a matrix W, Σ c·Wu = W Σ c·u and (Wu)·guide = u·(Wᵀguide). So the children of one sample and
// set, a family, are attended to with the queries Wᵀguide, and W then meets only what each parent has gathered.
#include "kernels/cpu/routing/votes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing/shared_votes.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/matrix_product-inl.h"
#include "kernels/cpu/routing/softmax-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Vector = Pack<1>;

// Or adds them. The steps are from one row to the next.
template <bool kAdd>
HWY_INLINE void copy_rows(const float* from, int64_t from_step, int64_t rows, int64_t count, float* to,
                          int64_t to_step) {
  for (; rows > 0; --rows, from += from_step, to += to_step) {
    int64_t at = 0;
    for (; at + kVectorLanes <= count; at += kVectorLanes)
      (kAdd ? Vector::load(from + at) + Vector::load(to + at) : Vector::load(from + at)).store(to + at);
    for (; at < count; ++at) to[at] = kAdd ? to[at] + from[at] : from[at];
  }
}

// In a backward, each parent has two rows wherever a forward has one: first all those of the guide or the couplings,
// then those of grad_sums or the logits' gradients.
class SharedVotes final : public Votes {
 public:
  SharedVotes(const VotesSetup& setup, float* kept) : setup_(setup), kept_(kept) {
    setup.parallel_for(parents_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t k = begin; k < end; ++k) {
        for (int64_t t = 0; t < sets_; ++t) {
          const float* matrix = setup_.weight + (t * parents_ + k) * out_ * in_;
          transpose(matrix, in_, out_, in_, to_parents_.get() + (k * width_ + t * in_) * out_, out_);
          copy_rows<false>(matrix, in_, out_, in_, to_queries_.get() + k * out_ * row_step_ + t * in_, row_step_);
        }
      }
    });
  }

  int64_t most_samples() const override { return most_; }

  void start(const SampleGroup& group) override {
    group_ = group;
    has_gradients_ = false;
    iteration_ = -1;
    for_families([&](int64_t b, int64_t t, float*) HWY_ATTR {
      const float* from = group.u + (b * shape_.children + t) * in_;
      float* total = totals_.get() + b * row_step_ + t * in_;
      if (sets_ > 1)
        copy_rows<false>(from, width_, members_, in_, packed_.get() + (b * sets_ + t) * members_ * in_, in_);
      multiply_small({1, in_, members_, {&uniform_, 0, 0}, {children(b, t), in_}, total, 0});
      for (int64_t first = 0; first < members_; first += piece_) {
        const int64_t count = std::min(piece_, members_ - first);
        float* to = transposed(b, t, first);
        const int64_t whole = round_up(count, kVectorLanes);
        for (int64_t i = 0; count < whole && i < in_; ++i) Vector::all(0).store(to + i * piece_ + whole - kVectorLanes);
        transpose(children(b, t) + first * in_, in_, count, in_, to, piece_);
      }
    });
  }

  void sweep(const float* guide, float* softmax, float* sums) override {
    ++iteration_;
    const bool is_uniform = guide == nullptr && group_.logits == nullptr;
    if (!is_uniform) {
      make_queries(guide, nullptr);
      for_families([&](int64_t b, int64_t t, float* scores) HWY_ATTR { attend(b, t, guide, softmax, scores); });
    }
    for (int64_t family = 0; softmax != nullptr && family < group_.samples * sets_; ++family)
      join_softmax(softmax_.get() + family * fields_, parents_, softmax + family / sets_ * fields_);
    to_parents(is_uniform ? nullptr : gathered_.get(), sums);
  }

  void sweep_backward(int64_t iteration, const float* guide, const float* softmax, const float* grad_sums,
                      float* grad_guide) override {
    iteration_ = iteration;
    const bool is_uniform = guide == nullptr && group_.logits == nullptr;
    if (is_uniform) {
      add_grad_weight(grad_sums, {totals_.get(), row_step_}, 0);
      // Every member of a family has the same gradient. It takes the totals' place.
      for_samples(1, [&](int64_t, int64_t first, int64_t count) HWY_ATTR {
        multiply_small({count,
                        width_,
                        rows_,
                        {grad_sums + first * rows_, rows_},
                        {to_queries_.get(), row_step_},
                        totals_.get() + first * row_step_,
                        row_step_});
      });
    } else {
      make_queries(guide, grad_sums);
      for_families([&](int64_t b, int64_t t, float* scores) HWY_ATTR { attend(b, t, guide, softmax, scores); });
      add_grad_weight(grad_sums, {gathered_.get(), sample_step_}, row_step_);
      has_gradients_ = true;
    }
    if (grad_guide == nullptr) return write_gradients(is_uniform);
    const float* grad_queries = gathered_.get() + parents_ * row_step_;
    add_grad_weight(guide, {grad_queries, sample_step_}, row_step_);
    to_parents(grad_queries, grad_guide);
  }

 private:
  // [members,I]
  const float* children(int64_t b, int64_t t) const {
    return (sets_ > 1 ? packed_.get() : group_.u) + (b * sets_ + t) * members_ * in_;
  }
  float* grad_children(int64_t b, int64_t t) const {
    return (sets_ > 1 ? grad_packed_.get() : group_.grad_u) + (b * sets_ + t) * members_ * in_;
  }
  // [I,piece], from member `first`.
  float* transposed(int64_t b, int64_t t, int64_t first) const {
    return transposed_.get() + ((b * sets_ + t) * round_up(members_, piece_) + first) * in_;
  }

  // A sample's [K,N + T × I] in this iteration, or null.
  float* kept_of(int64_t b) const {
    if (kept_ == nullptr || iteration_ == 0) return nullptr;
    return kept_ + ((group_.first + b) * (shape_.iterations - 1) + iteration_ - 1) * parents_ * kept_step_;
  }

  // body(sample, set, room for [2K,piece] and then for a softmax in lanes)
  template <class Body>
  void for_families(const Body& body) const {
    setup_.parallel_for(group_.samples * sets_, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch scores(halves_ * parents_ * piece_ + fields_ * kVectorLanes);
      for (int64_t job = begin; job < end; ++job) body(job / sets_, job % sets_, scores.get());
    });
  }

  // body(k, first sample, samples), for each k below `count`.
  template <class Body>
  void for_samples(int64_t count, const Body& body) const {
    constexpr int64_t kSamples = 18;
    const int64_t blocks = ceil_div(group_.samples, kSamples);
    setup_.parallel_for(count * blocks, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t job = begin; job < end; ++job) {
        const int64_t first = job % blocks * kSamples;
        body(job / blocks, first, std::min(kSamples, group_.samples - first));
      }
    });
  }

  void make_queries(const float* guide, const float* grad_sums) const {
    for_samples(halves_ * parents_, [&](int64_t row, int64_t first, int64_t count) HWY_ATTR {
      const int64_t k = row % parents_;
      const float* vectors = row < parents_ ? guide : grad_sums;
      float* to = queries_.get() + first * sample_step_ + row * row_step_;
      if (vectors == nullptr) {
        for (int64_t b = 0; b < count; ++b) std::fill_n(to + b * sample_step_, width_, 0.0F);
        return;
      }
      multiply_small({count,
                      width_,
                      out_,
                      {vectors + first * rows_ + k * out_, rows_},
                      {to_queries_.get() + k * out_ * row_step_, row_step_},
                      to,
                      sample_step_});
    });
  }

  // Null stands for what uniform couplings gather.
  void to_parents(const float* gathered, float* vectors) const {
    for_samples(parents_, [&](int64_t k, int64_t first, int64_t count) HWY_ATTR {
      const Matrix left = gathered != nullptr ? Matrix{gathered + first * sample_step_ + k * row_step_, sample_step_}
                                              : Matrix{totals_.get() + first * row_step_, row_step_};
      multiply_small({count,
                      out_,
                      width_,
                      left,
                      {to_parents_.get() + k * width_ * out_, out_},
                      vectors + first * rows_ + k * out_,
                      rows_});
    });
  }

  // Calls visit(offset in the logits, offset in the scores) for some members of a family.
  template <class Visit>
  HWY_INLINE void for_logits(int64_t b, int64_t t, int64_t first, int64_t count, const Visit& visit) const {
    for (int64_t k = 0; k < parents_; ++k) {
      for (int64_t p = 0; p < count; ++p)
        visit((b * parents_ + k) * shape_.children + (first + p) * sets_ + t, k * piece_ + p);
    }
  }

  // Turns the scores of `count` members into couplings, and in a backward those below them into the logits' gradients.
  HWY_INLINE void couple_piece(float* scores, int64_t count, float* fields) const {
    const int64_t vectors = ceil_div(count, kVectorLanes);
    const auto couple_vectors = [&](int64_t vector, auto size) FLASHCAPS_INLINE_LAMBDA {
      float* at = scores + vector * kVectorLanes;
      halves_ == 1 ? couple<Pack<size()>>(form_, at, parents_, piece_, fields)
                   : couple_backward<Pack<size()>>(form_, at, at + parents_ * piece_, parents_, piece_, fields);
    };
    if (fields != nullptr) exclude_lanes(scores, parents_, piece_, count, vectors * kVectorLanes);
    fields != nullptr ? for_blocks<1>(vectors, couple_vectors) : for_blocks<2>(vectors, couple_vectors);
  }

  HWY_NOINLINE void attend(int64_t b, int64_t t, const float* guide, const float* softmax, float* scores) const {
    const bool has_logits = group_.logits != nullptr && (guide == nullptr || form_.accumulate);
    float* fields = scores + halves_ * parents_ * piece_;
    if (softmax != nullptr) spread_fields(softmax + b * fields_, parents_, fields);
    const float* queries = queries_.get() + b * sample_step_ + t * in_;
    float* grad_scores = scores + parents_ * piece_;
    float* const gathered = gathered_.get() + b * sample_step_ + t * in_;
    float* const kept = kept_of(b);
    const int64_t known = kept != nullptr && halves_ == 2 ? parents_ : 0;  // Rows that the forward has computed.
    for (int64_t first = 0; first < members_; first += piece_) {
      const int64_t count = std::min(piece_, members_ - first);
      const int64_t vectors = ceil_div(count, kVectorLanes);
      multiply_small({halves_ * parents_ - known,
                      vectors * kVectorLanes,
                      in_,
                      {queries + known * row_step_, row_step_},
                      {transposed(b, t, first), piece_},
                      scores + known * piece_,
                      piece_});
      if (known > 0) {
        std::fill_n(scores, parents_ * piece_, 0.0F);
        copy_rows<false>(kept + t * members_ + first, kept_step_, parents_, count, scores, piece_);
        for (int64_t at = 0; at < count; at += kVectorLanes)
          softmax_backward<Vector>(scores + at, grad_scores + at, parents_, piece_);
      } else {
        if (has_logits)
          for_logits(b, t, first, count, [&](int64_t from, int64_t to) { scores[to] += group_.logits[from]; });
        couple_piece(scores, count, softmax != nullptr ? fields : nullptr);
        if (kept != nullptr) copy_rows<false>(scores, piece_, parents_, count, kept + t * members_ + first, kept_step_);
      }
      multiply_small({halves_ * parents_ - known,
                      in_,
                      count,
                      {scores + known * piece_, piece_},
                      {children(b, t) + first * in_, in_},
                      gathered + known * row_step_,
                      row_step_,
                      first > 0});
      if (halves_ == 1) continue;
      float* grads = grad_children(b, t) + first * in_;
      multiply_small({count,
                      in_,
                      parents_,
                      {scores, 1, piece_},
                      {queries + parents_ * row_step_, row_step_},
                      grads,
                      in_,
                      has_gradients_});
      if (form_.detach) continue;
      multiply_small({count, in_, parents_, {grad_scores, 1, piece_}, {queries, row_step_}, grads, in_, true});
      if (has_logits)
        for_logits(b, t, first, count, [&](int64_t to, int64_t from) { group_.grad_logits[to] += grad_scores[from]; });
    }
    if (kept != nullptr) {
      float* const own = kept + shape_.children + t * in_;
      known > 0 ? copy_rows<false>(own, kept_step_, parents_, in_, gathered, row_step_)
                : copy_rows<false>(gathered, row_step_, parents_, in_, own, kept_step_);
    }
    if (softmax != nullptr && halves_ == 1)
      collect_fields(fields, parents_, softmax_.get() + (b * sets_ + t) * fields_);
  }

  // vectors [samples,K,O]. `gathered` is [samples,T × I] for the first parent, and `parent_step` further for each next.
  void add_grad_weight(const float* vectors, const Matrix& gathered, int64_t parent_step) {
    setup_.parallel_for(parents_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t k = begin; k < end; ++k) {
        multiply_small({out_,
                        width_,
                        group_.samples,
                        {vectors + k * out_, 1, rows_},
                        {gathered.data + k * parent_step, gathered.row_step},
                        grad_to_queries_.get() + k * out_ * row_step_,
                        row_step_,
                        has_grad_weight_});
      }
    });
    has_grad_weight_ = true;
  }

  void write_gradients(bool adds_totals) {
    for_families([&](int64_t b, int64_t t, float*) HWY_ATTR {
      float* common = totals_.get() + b * row_step_ + t * in_;
      for (int64_t i = 0; i < in_; ++i) common[i] = adds_totals ? common[i] * uniform_ : 0;
      float* grads = grad_children(b, t);
      has_gradients_ ? copy_rows<true>(common, 0, members_, in_, grads, in_)
                     : copy_rows<false>(common, 0, members_, in_, grads, in_);
      if (sets_ > 1)
        copy_rows<false>(grads, in_, members_, in_, group_.grad_u + (b * shape_.children + t) * in_, width_);
    });
    samples_done_ += group_.samples;
    if (samples_done_ < shape_.batch) return;
    setup_.parallel_for(sets_ * parents_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t matrix = begin; matrix < end; ++matrix) {
        const float* from = grad_to_queries_.get() + matrix % parents_ * out_ * row_step_ + matrix / parents_ * in_;
        copy_rows<false>(from, row_step_, out_, in_, setup_.grad_weight + matrix * out_ * in_, in_);
      }
    });
  }

  // An odd number of cache lines, so that rows do not compete for the same cache sets.
  static int64_t spread_out(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

  static constexpr int64_t kGroupFloats = 1 << 17;
  const VotesSetup setup_;
  float* const kept_;
  const RoutingShape shape_ = setup_.shape;
  const int64_t sets_ = shape_.sets, parents_ = shape_.parents, in_ = shape_.in_dims, out_ = shape_.out_dims;
  const RoutingForm form_ = setup_.form;
  const float uniform_ = form_.first_coupling(shape_);
  const int64_t fields_ = parents_ * kSoftmaxFields;  // Of a sample.
  const int64_t members_ = shape_.children / sets_;   // Of a family.
  const int64_t halves_ = setup_.grad_weight != nullptr ? 2 : 1;
  // The members that are attended to at once.
  const int64_t piece_ = round_up(ceil_div(members_, ceil_div(members_, 80)), kVectorLanes);
  const int64_t rows_ = parents_ * out_;
  const int64_t width_ = sets_ * in_;
  const int64_t kept_step_ = shape_.children + width_;
  const int64_t row_step_ = width_ <= kLineFloats ? width_ : spread_out(width_);
  const int64_t sample_step_ = spread_out(halves_ * parents_ * row_step_);
  const int64_t groups_ =
      ceil_div(shape_.batch, std::max<int64_t>(6, kGroupFloats / (2 * sample_step_ + 3 * members_ * width_)));
  const int64_t most_ = ceil_div(shape_.batch, groups_);
  const Scratch to_queries_{rows_ * row_step_};                       // [K,O,T × I]
  const Scratch grad_to_queries_{(halves_ - 1) * rows_ * row_step_};  // The same.
  const Scratch to_parents_{rows_ * width_};                          // [K,T × I,O]
  const Scratch totals_{most_ * row_step_};       // [samples,T × I]: the children's uniformly coupled sum
  const Scratch queries_{most_ * sample_step_};   // [samples,K or 2K,T × I]
  const Scratch gathered_{most_ * sample_step_};  // The same.
  const Scratch packed_{sets_ > 1 ? most_ * members_ * width_ : 0};
  const Scratch grad_packed_{sets_ > 1 ? (halves_ - 1) * most_ * members_ * width_ : 0};
  const Scratch transposed_{most_ * round_up(members_, piece_) * width_};
  const Scratch softmax_{form_.over_children ? most_ * sets_ * fields_ : 0};  // Of each family.
  SampleGroup group_{};
  int64_t iteration_ = 0;
  int64_t samples_done_ = 0;
  bool has_gradients_ = false;  // Of this group's children, from a later iteration.
  bool has_grad_weight_ = false;
};

}  // namespace

std::unique_ptr<Votes> make_shared_votes(const VotesSetup& setup, float* kept) {
  return std::make_unique<SharedVotes>(setup, kept);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(make_shared_votes);

std::unique_ptr<Votes> shared_votes(const VotesSetup& setup, float* kept) {
  return HWY_DYNAMIC_DISPATCH(make_shared_votes)(setup, kept);
}

}  // namespace flashcaps::kernels
#endif
