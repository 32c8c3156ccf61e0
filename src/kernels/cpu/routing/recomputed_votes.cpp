// Lays a group's arrays out for the passes of sweeps.h, and shares those between threads.
#include "kernels/cpu/routing/sweeps.h"
#include "kernels/cpu/routing/votes.h"

namespace flashcaps::kernels {
namespace {

class RecomputedVotes final : public Votes {
 public:
  // `terms` is as in VoteGradients.
  RecomputedVotes(const VotesSetup& setup, int64_t terms) : setup_(setup), terms_(terms) {}

  int64_t most_samples() const override { return most_; }

  void start(const SampleGroup& group) override {
    take(group);
    spread(group.u, shape_.children * shape_.in_dims, u_.get());
    if (stretch() == nullptr) return;
    setup_.parallel_for(blocks_, [&](int64_t begin, int64_t end) {
      std::fill(stretch() + begin * votes_ * lanes_, stretch() + end * votes_ * lanes_, 0.0F);
    });
  }

  void sweep(const float* guide, float* softmax, float* sums) override {
    if (guide != nullptr) spread(guide, rows_, state(0));
    if (softmax != nullptr) spread_softmax(softmax);
    run({.guide = guide != nullptr ? state(0) : nullptr, .softmax = softmax != nullptr ? softmax_.get() : nullptr},
        guide != nullptr ? 1 : uniform_, sums);
    if (softmax != nullptr) collect_softmax(softmax);
  }

  void sweep_backward(int64_t iteration, const float* guide, const float* softmax, const float* grad_sums,
                      float* grad_guide) override {
    if (iteration > 0) {
      const int64_t term = grad_guide != nullptr ? 2 * (iteration - 1) : 0;
      spread(grad_sums, rows_, state(term + 1));
      spread(guide, rows_, state(term + 2));
      if (softmax != nullptr) spread_softmax(softmax);
      run({.guide = state(term + 2),
           .grad_sums = state(term + 1),
           .couplings = factors(term),
           .grad_logits = grad_guide != nullptr ? factors(term + 1) : nullptr,
           .stretch = stretch(),
           .softmax = softmax != nullptr ? softmax_.get() : nullptr},
          1, grad_guide);
    }
    if (grad_guide != nullptr) return;
    spread(grad_sums, rows_, state(0));
    std::for_each(state(0), state(1), [scale = iteration == 0 ? uniform_ : 0](float& value) { value *= scale; });
    write_gradients();
  }

  // The contractions of routing.h, for one group. They need one term.
  void sums(const SampleGroup& group, const float* couplings, float* sums) {
    start(group);
    spread(couplings, votes_, factors(0));
    run({.couplings = factors(0)}, 1, sums);
  }

  void agreement(const SampleGroup& group, const float* parents, float* agreements) {
    start(group);
    spread(parents, rows_, state(0));
    run({.guide = state(0), .couplings = factors(0)}, 1, nullptr);
    for_pieces(votes_, [&](int64_t in_array, int64_t in_blocks, int64_t samples, int64_t count) {
      collect_from_lanes(shape_, factors(0) + in_blocks, samples, count, agreements + in_array, votes_);
    });
  }

  void gradients(const SampleGroup& group, const float* couplings, const float* parents) {
    take(group);
    std::fill(state(0), state(1), 0.0F);
    spread(parents, rows_, state(1));
    spread(couplings, votes_, factors(0));
    write_gradients();
  }

 private:
  void take(const SampleGroup& group) {
    group_ = group;
    blocks_ = ceil_div(group.samples, lanes_);
  }

  // [blocks,K,O,L] and [blocks,K,N,L]
  float* state(int64_t index) const { return states_.get() + index * blocks_ * block_state_; }
  float* factors(int64_t term) const { return factors_.get() + term * blocks_ * votes_ * lanes_; }
  float* stretch() const { return stretches_ ? factors(terms_) : nullptr; }

  // Each slice of the children takes a copy.
  void spread_softmax(const float* softmax) const {
    const int64_t size = blocks_ * fields_ * lanes_;
    spread(softmax, fields_, softmax_.get());
    for (int64_t slice = 1; slice < slices_; ++slice) std::copy_n(softmax_.get(), size, softmax_.get() + slice * size);
  }

  void collect_softmax(float* softmax) const {
    const int64_t size = blocks_ * fields_ * lanes_;
    for (float* own = softmax_.get(); own < softmax_.get() + size; own += kSoftmaxFields * lanes_) {
      float *peaks = own + kPeak * lanes_, *totals = own + kTotal * lanes_;
      for (int64_t slice = 1; slice < slices_; ++slice) {
        std::transform(peaks, peaks + lanes_, peaks + slice * size, peaks,
                       [](float a, float b) { return std::max(a, b); });
        std::transform(totals, totals + lanes_, totals + slice * size, totals, std::plus());
      }
    }
    for_pieces(fields_, [&](int64_t in_array, int64_t in_blocks, int64_t samples, int64_t count) {
      collect_from_lanes(shape_, softmax_.get() + in_blocks, samples, count, softmax + in_array, fields_);
    });
  }

  // Pairs the pieces of an array [samples,width] with those of its blocks [blocks,width,L].
  template <class Body>
  void for_pieces(int64_t width, const Body& body) const {
    constexpr int64_t kPiece = 256;
    const int64_t pieces = ceil_div(width, kPiece);
    setup_.parallel_for(blocks_ * pieces, [&](int64_t begin, int64_t end) {
      for (int64_t job = begin; job < end; ++job) {
        const int64_t first = job % pieces * kPiece;
        const int64_t first_sample = job / pieces * lanes_;
        body(first_sample * width + first, first_sample * width + first * lanes_,
             std::min(lanes_, group_.samples - first_sample), std::min(kPiece, width - first));
      }
    });
  }

  void spread(const float* array, int64_t width, float* blocks) const {
    for_pieces(width, [&](int64_t in_array, int64_t in_blocks, int64_t samples, int64_t count) {
      spread_over_lanes(shape_, array + in_array, width, samples, count, blocks + in_blocks);
    });
  }

  // `all` points to the first block and child. Any `totals` [samples,K,O] get the result times `scale`.
  void run(const RoutingSweep& all, float scale, float* totals) const {
    const auto moved = [](auto* from, int64_t by) { return from != nullptr ? from + by : nullptr; };
    setup_.parallel_for(slices_ * blocks_, [&](int64_t begin, int64_t end) {
      // Blocks vary fastest, so that a slice's weights come from memory once.
      for (int64_t job = begin; job < end; ++job) {
        const int64_t block = job % blocks_;
        const int64_t first = job / blocks_ * slice_children_;
        run_sweep(shape_, {.form = setup_.form,
                           .children = std::min(slice_children_, shape_.children - first),
                           .u = u_.get() + (block * shape_.children + first) * shape_.in_dims * lanes_,
                           .weight = setup_.weight + first * rows_ * shape_.in_dims,
                           .guide = moved(all.guide, block * block_state_),
                           .grad_sums = moved(all.grad_sums, block * block_state_),
                           .couplings = moved(all.couplings, (block * votes_ + first) * lanes_),
                           .grad_logits = moved(all.grad_logits, (block * votes_ + first) * lanes_),
                           .stretch = moved(all.stretch, (block * votes_ + first) * lanes_),
                           .softmax = moved(all.softmax, job * fields_ * lanes_),
                           .result = totals != nullptr ? partials_.get() + job * block_state_ : nullptr});
      }
    });
    if (totals == nullptr) return;
    for_pieces(rows_, [&](int64_t in_array, int64_t in_blocks, int64_t samples, int64_t count) {
      float* total = partials_.get() + in_blocks;
      float* const end = total + count * lanes_;
      for (int64_t slice = 1; slice < slices_; ++slice)
        std::transform(total, end, total + slice * blocks_ * block_state_, total, std::plus());
      std::for_each(total, end, [scale](float& value) { value *= scale; });
      collect_from_lanes(shape_, total, samples, count, totals + in_array, rows_);
    });
  }

  void write_gradients() const {
    const VoteGradients pass{.samples = group_.samples,
                             .terms = terms_,
                             .u = group_.u,
                             .weight = setup_.weight,
                             .states = state(0),
                             .factors = factors(0),
                             .stretch = stretch(),
                             .spread_u = u_.get(),
                             .grad_u = group_.grad_u,
                             .grad_weight = setup_.grad_weight,
                             .add_to_grad_weight = !group_.is_first};
    setup_.parallel_for(ceil_div(shape_.children, job_children_), [&](int64_t begin, int64_t end) {
      run_vote_gradients(shape_, pass, begin * job_children_, std::min(end * job_children_, shape_.children));
    });
  }

  static constexpr int64_t kMostFactors = 32 << 20;  // Smaller groups keep them to 128 MiB.
  const VotesSetup setup_;
  const int64_t terms_;
  const RoutingShape shape_ = setup_.shape;
  const float uniform_ = setup_.form.first_coupling(shape_);
  const bool stretches_ = terms_ > 0 && setup_.stretches();
  const int64_t fields_ = shape_.parents * kSoftmaxFields;  // Of a sample.
  const int64_t lanes_ = routing_lanes(shape_);
  const int64_t rows_ = shape_.parents * shape_.out_dims;
  const int64_t votes_ = shape_.parents * shape_.children;  // Of a sample.
  const int64_t most_ = std::clamp(kMostFactors / std::max<int64_t>(1, terms_* votes_) / lanes_ * lanes_, lanes_,
                                   std::min(kRoutingGroup, round_up(shape_.batch, lanes_)));
  const int64_t block_state_ = rows_ * lanes_;
  const int64_t job_children_ = std::min(kRoutingChildren, ceil_div(shape_.children, 4));
  // The children are cut by shape alone and the slices added in order, so the thread count cannot change a result.
  const int64_t slice_children_ = round_up(ceil_div(shape_.children, 12), job_children_);
  const int64_t slices_ = ceil_div(shape_.children, slice_children_);
  const Scratch u_{most_ * shape_.children * shape_.in_dims};  // [blocks,N,I,L]
  const Scratch partials_{slices_ * most_ * rows_};
  const Scratch states_{(terms_ + 2) * most_ * rows_};
  const Scratch factors_{(terms_ + (stretches_ ? 1 : 0)) * most_ * votes_};
  const Scratch softmax_{setup_.form.over_children ? slices_ * most_ * fields_
                                                   : 0};  // [slices,blocks,K,kSoftmaxFields,L]
  SampleGroup group_{};
  int64_t blocks_ = 0;
};

// body(votes, group, the group's offset in an array [B,K,N], and that in one [B,K,O])
template <class Body>
void contract(const RoutingCall& call, float* grad_u, float* grad_weight, ParallelFor parallel_for, const Body& body) {
  const RoutingShape& shape = call.shape;
  RecomputedVotes votes({shape, {}, call.weight, grad_weight, parallel_for}, 1);
  for (int64_t first = 0; first < shape.batch; first += votes.most_samples()) {
    const int64_t at = first * shape.children * shape.in_dims;
    body(votes,
         SampleGroup{.first = first,
                     .samples = std::min(votes.most_samples(), shape.batch - first),
                     .u = call.u + at,
                     .grad_u = grad_u != nullptr ? grad_u + at : nullptr,
                     .is_first = first == 0},
         first * shape.parents * shape.children, first * shape.parents * shape.out_dims);
  }
}

}  // namespace

std::unique_ptr<Votes> recomputed_votes(const VotesSetup& setup) {
  return std::make_unique<RecomputedVotes>(setup, setup.grad_weight != nullptr ? setup.gradient_terms() : 0);
}

void vote_sums(const RoutingCall& call, const float* couplings, float* sums, ParallelFor parallel_for) {
  contract(call, nullptr, nullptr, parallel_for,
           [&](auto& votes, const auto& group, int64_t of_votes, int64_t of_parents) {
             votes.sums(group, couplings + of_votes, sums + of_parents);
           });
}

void vote_agreement(const RoutingCall& call, const float* parents, float* agreements, ParallelFor parallel_for) {
  contract(call, nullptr, nullptr, parallel_for,
           [&](auto& votes, const auto& group, int64_t of_votes, int64_t of_parents) {
             votes.agreement(group, parents + of_parents, agreements + of_votes);
           });
}

void vote_gradients(const RoutingCall& call, const float* couplings, const float* parents, float* grad_u,
                    float* grad_weight, ParallelFor parallel_for) {
  contract(call, grad_u, grad_weight, parallel_for,
           [&](auto& votes, const auto& group, int64_t of_votes, int64_t of_parents) {
             votes.gradients(group, couplings + of_votes, parents + of_parents);
           });
}

}  // namespace flashcaps::kernels
