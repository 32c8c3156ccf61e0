// A logit is vote · (sum of earlier outputs), so an iteration is one sweep over the children with [K,O] of state a
// sample. This file orders the sweeps and does the small work between them.
#include "kernels/cpu/dynamic_routing.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/routing_passes.h"

namespace flashcaps::kernels {
namespace {

// squash(s) = gain × s. In double, since the square of a large fp32 sum overflows.
class Squash {
 public:
  Squash(const float* s, int64_t dims) : s_(s), dims_(dims), norm2_(dot(s)) {}

  float operator[](int64_t o) const { return static_cast<float>(gain() * s_[o]); }

  // The gradient of the squashed vector -> that of s.
  void backward(const float* grad, float* grad_s) const {
    const double gain_slope = scale_ * (1 / (1 + norm2_) - 0.5 * norm2_ / (norm2_ + kSquashEpsilon));
    const double along = 2 * gain_slope * dot(grad);
    for (int64_t o = 0; o < dims_; ++o) grad_s[o] = static_cast<float>(gain() * grad[o] + along * s_[o]);
  }

 private:
  double gain() const { return scale_ * norm2_; }
  double dot(const float* other) const {
    double sum = 0;
    for (int64_t o = 0; o < dims_; ++o) sum += static_cast<double>(s_[o]) * other[o];
    return sum;
  }

  const float* s_;
  int64_t dims_;
  double norm2_;
  double scale_ = 1 / ((1 + norm2_) * std::sqrt(norm2_ + kSquashEpsilon));
};

// Up to kRoutingGroup samples, with their children laid out for the sweeps.
class Group {
 public:
  Group(const RoutingShape& shape, int64_t samples, const float* u, const float* weight, ParallelFor parallel_for)
      : shape_(shape), samples_(samples), weight_(weight), parallel_for_(parallel_for) {
    const int64_t width = shape.children * shape.in_dims;
    constexpr int64_t kPiece = 256;
    const int64_t pieces = ceil_div(width, kPiece);
    parallel_for(blocks_ * pieces, [&](int64_t begin, int64_t end) {
      for (int64_t job = begin; job < end; ++job) {
        const int64_t first = job % pieces * kPiece;
        const int64_t first_sample = job / pieces * lanes_;
        spread_over_lanes(shape, u + first_sample * width + first, width, std::min(lanes_, samples - first_sample),
                          std::min(kPiece, width - first), u_.get() + first_sample * width + first * lanes_);
      }
    });
  }

  // A state holds one vector a sample and parent, as [blocks,K,O,L].
  int64_t state_size() const { return blocks_ * block_state_; }
  int64_t factors_size() const { return blocks_ * shape_.children * shape_.parents * 2 * lanes_; }

  // Runs a RoutingSweep on all blocks and children, and leaves its result [samples,K,O] times `scale` in `totals`.
  void sweep(const float* guide, const float* grad_sums, float* factors, float scale, float* totals) const {
    parallel_for_(slices_ * blocks_, [&](int64_t begin, int64_t end) {
      // Blocks vary fastest, so that a slice's weights come from memory once.
      for (int64_t job = begin; job < end; ++job) {
        const int64_t block = job % blocks_;
        const int64_t first = job / blocks_ * slice_children_;
        const int64_t last = std::min(first + slice_children_, shape_.children);
        const int64_t child = block * shape_.children + first;
        run_sweep(shape_, {.children = last - first,
                           .u = u_.get() + child * shape_.in_dims * lanes_,
                           .weight = weight_ + first * rows_ * shape_.in_dims,
                           .guide = guide ? guide + block * block_state_ : nullptr,
                           .grad_sums = grad_sums ? grad_sums + block * block_state_ : nullptr,
                           .factors = factors ? factors + child * shape_.parents * 2 * lanes_ : nullptr,
                           .result = partials_.get() + job * block_state_});
      }
    });
    parallel_for_(blocks_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        float* total = partials_.get() + block * block_state_;
        for (int64_t slice = 1; slice < slices_; ++slice) {
          const float* partial = total + slice * state_size();
          for (int64_t j = 0; j < block_state_; ++j) total[j] += partial[j];
        }
        for (int64_t lane = 0; lane < std::min(lanes_, samples_ - block * lanes_); ++lane) {
          float* to = totals + (block * lanes_ + lane) * rows_;
          for (int64_t row = 0; row < rows_; ++row) to[row] = scale * total[row * lanes_ + lane];
        }
      }
    });
  }

  // Calls body(at, in_state) for each sample and parent, with its vector's offset in a [samples,K,O] array and in a
  // state. In a state the vector's elements lie lanes() apart.
  template <class Body>
  void for_each_capsule(const Body& body) const {
    parallel_for_(samples_, [&](int64_t begin, int64_t end) {
      for (int64_t b = begin; b < end; ++b) {
        for (int64_t row = 0; row < rows_; row += shape_.out_dims) {
          body(b * rows_ + row, b / lanes_ * block_state_ + row * lanes_ + b % lanes_);
        }
      }
    });
  }

  // next = guide + squash(sums); a null `guide` is zero.
  void advance_guide(const float* guide, const float* sums, float* next) const {
    for_each_capsule([&](int64_t at, int64_t in_state) {
      const Squash output(sums + at, shape_.out_dims);
      for (int64_t o = 0; o < shape_.out_dims; ++o, in_state += lanes_) {
        next[in_state] = (guide ? guide[in_state] : 0) + output[o];
      }
    });
  }

  int64_t lanes() const { return lanes_; }

 private:
  const RoutingShape shape_;
  const int64_t samples_;
  const float* const weight_;
  const ParallelFor parallel_for_;
  const int64_t lanes_ = routing_lanes(shape_);
  const int64_t blocks_ = ceil_div(samples_, lanes_);
  const int64_t rows_ = shape_.parents * shape_.out_dims;
  const int64_t block_state_ = rows_ * lanes_;
  // The children are cut by shape alone and the slices added in order, so the thread count cannot change a result.
  const int64_t slice_children_ = round_up(ceil_div(shape_.children, 12), kRoutingChildren);
  const int64_t slices_ = ceil_div(shape_.children, slice_children_);
  const Scratch u_{blocks_ * shape_.children * shape_.in_dims * lanes_};  // [blocks,N,I,L]
  const Scratch partials_{slices_ * state_size()};
};

// The backward holds a group's couplings and their gradients; smaller groups keep those near 128 MiB.
int64_t backward_group_size(const RoutingShape& shape) {
  constexpr int64_t kBudgetFloats = 32 << 20;
  const int64_t per_sample = std::max<int64_t>(1, 2 * (shape.iterations - 1) * shape.children * shape.parents);
  const int64_t lanes = routing_lanes(shape);
  return std::clamp(kBudgetFloats / per_sample / lanes * lanes, lanes, kRoutingGroup);
}

}  // namespace

void dynamic_routing_forward(const RoutingShape& shape, const float* u, const float* weight, float* output, float* sums,
                             ParallelFor parallel_for) {
  const int64_t rows = shape.parents * shape.out_dims;
  for (int64_t first = 0; first < shape.batch; first += kRoutingGroup) {
    const Group group(shape, std::min(kRoutingGroup, shape.batch - first), u + first * shape.children * shape.in_dims,
                      weight, parallel_for);
    const Scratch guide = Scratch::zeros(group.state_size());
    float* step_sums = sums + first * rows;
    group.sweep(nullptr, nullptr, nullptr, 1.0F / static_cast<float>(shape.parents), step_sums);
    for (int64_t step = 1; step < shape.iterations; ++step) {
      group.advance_guide(guide.get(), step_sums, guide.get());
      step_sums += shape.batch * rows;
      group.sweep(guide.get(), nullptr, nullptr, 1, step_sums);
    }
    group.for_each_capsule([&](int64_t at, int64_t) {
      const Squash squashed(step_sums + at, shape.out_dims);
      for (int64_t o = 0; o < shape.out_dims; ++o) output[first * rows + at + o] = squashed[o];
    });
  }
}

void dynamic_routing_backward(const RoutingShape& shape, const float* grad_output, const float* u, const float* weight,
                              const float* sums, float* grad_u, float* grad_weight, ParallelFor parallel_for) {
  const int64_t rows = shape.parents * shape.out_dims;
  const int64_t group_size = backward_group_size(shape);
  for (int64_t first = 0; first < shape.batch; first += group_size) {
    const int64_t samples = std::min(group_size, shape.batch - first);
    const int64_t first_input = first * shape.children * shape.in_dims;
    const Group group(shape, samples, u + first_input, weight, parallel_for);
    const Scratch states = Scratch::zeros((2 * shape.iterations - 1) * group.state_size());
    const Scratch factors((shape.iterations - 1) * group.factors_size());
    const auto state = [&](int64_t index) { return states.get() + index * group.state_size(); };
    const auto sums_of = [&](int64_t step) { return sums + (step * shape.batch + first) * rows; };
    for (int64_t step = 1; step < shape.iterations; ++step) {
      group.advance_guide(step > 1 ? state(2 * step - 2) : nullptr, sums_of(step - 1), state(2 * step));
    }

    // The last output has the caller's gradient. An earlier one has the sum of all later guides' gradients.
    const float* grad_step_output = grad_output + first * rows;
    std::vector<float> grad_guides(samples * rows);
    std::vector<float> work(samples * rows);
    for (int64_t step = shape.iterations - 1; step >= 0; --step) {
      float* grad_sums = state(step > 0 ? 2 * step - 1 : 0);
      const float scale = step > 0 ? 1 : 1.0F / static_cast<float>(shape.parents);
      group.for_each_capsule([&](int64_t at, int64_t in_state) {
        Squash(sums_of(step) + at, shape.out_dims).backward(grad_step_output + at, &work[at]);
        for (int64_t o = 0; o < shape.out_dims; ++o) grad_sums[in_state + o * group.lanes()] = scale * work[at + o];
      });
      if (step == 0) break;
      group.sweep(state(2 * step), grad_sums, factors.get() + (step - 1) * group.factors_size(), 1, work.data());
      std::ranges::transform(grad_guides, work, grad_guides.begin(), std::plus());
      grad_step_output = grad_guides.data();
    }

    const VoteGradients pass{.samples = samples,
                             .u = u + first_input,
                             .weight = weight,
                             .states = states.get(),
                             .factors = factors.get(),
                             .grad_u = grad_u + first_input,
                             .grad_weight = grad_weight,
                             .add_to_grad_weight = first > 0};
    parallel_for(ceil_div(shape.children, kRoutingChildren), [&](int64_t begin, int64_t end) {
      run_vote_gradients(shape, pass, begin * kRoutingChildren, std::min(end * kRoutingChildren, shape.children));
    });
  }
}

}  // namespace flashcaps::kernels
