// Orders the sweeps, and does the small work between them.
#include "kernels/cpu/routing/routing.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/cpu/routing/parents.h"
#include "kernels/cpu/routing/sweeps.h"
#include "kernels/cpu/routing/votes.h"

namespace flashcaps::kernels {
namespace {

// The limits are fitted to the times of benchmarks/routing_sweep.py.
std::unique_ptr<Votes> choose_votes(const VotesSetup& setup) {
  const RoutingShape& shape = setup.shape;
  if (sharing_pays(shape.children, shape.sets)) return shared_votes(setup);
  const bool fills_lanes = 4 * shape.batch >= 3 * routing_lanes(shape);
  return fills_lanes && shape.in_dims < 32 ? recomputed_votes(setup) : stored_votes(setup);
}

// Waking other threads would take longer than such work.
ParallelFor threads_for(const RoutingShape& shape, ParallelFor parallel_for) {
  constexpr int64_t kLeastShared = 50'000;
  const int64_t work = shape.batch * shape.children * shape.parents * (shape.in_dims + shape.out_dims);
  return work >= kLeastShared ? parallel_for : kOnThisThread;
}

// Calls visit(offset in the map, offset in the windows [count,k,k,values], length) for each row of those windows,
// without its padding.
template <class Visit>
void for_window_rows(const ConvShape& map, int64_t first, int64_t count, const Visit& visit) {
  for (int64_t window = first; window < first + count; ++window) {
    const int64_t image = window / map.out_width() / map.out_height();
    const int64_t top = window / map.out_width() % map.out_height() * map.stride - map.padding;
    const int64_t left = window % map.out_width() * map.stride - map.padding;
    const int64_t skipped = std::max<int64_t>(-left, 0);
    const int64_t pixels = std::min(map.kernel, map.width - left) - skipped;
    for (int64_t row = std::max<int64_t>(-top, 0); pixels > 0 && row < std::min(map.kernel, map.height - top); ++row) {
      visit(((image * map.height + top + row) * map.width + left + skipped) * map.inputs,
            (((window - first) * map.kernel + row) * map.kernel + skipped) * map.inputs, pixels * map.inputs);
    }
  }
}

class Routing {
 public:
  Routing(const RoutingCall& call, int64_t all_samples, float* grad_weight, ParallelFor parallel_for)
      : call_(call),
        iteration_step_(all_samples * call.shape.parents * call.shape.out_dims),
        parallel_for_(threads_for(shape_, parallel_for)),
        votes_(choose_votes({shape_, call.weight, grad_weight, parallel_for_})) {}

  void forward(float* output, float* sums) const {
    for (int64_t first = 0; first < shape_.batch; first += most_) {
      const SampleGroup group = group_at(first);
      votes_->start(group);
      for (int64_t step = 0; step < shape_.iterations; ++step) {
        float* own_sums = sums + step * iteration_step_ + first * rows_;
        votes_->sweep(guide(step), own_sums);
        if (step + 1 < shape_.iterations) {
          make_guide(group, step + 1, own_sums);
        } else {
          for_each_parent(group, [&](int64_t at) { make_parent(own_sums + at, output + first * rows_ + at); });
        }
      }
    }
  }

  void backward(const float* sums, const RoutingGradients& grads) const {
    const Scratch grad_windows(call_.windows ? most_ * width_ : 0);
    if (const auto& map = call_.windows)
      std::fill_n(grads.u, map->batch * map->height * map->width * map->inputs, 0.0F);
    if (call_.norm != nullptr) std::fill_n(grads.norm, 2 * shape_.out_dims, 0.0F);
    for (int64_t first = 0; first < shape_.batch; first += most_) {
      SampleGroup group = group_at(first);
      group.grad_u = call_.windows ? grad_windows.get() : grads.u + first * width_;
      if (call_.logits != nullptr) group.grad_logits = grads.logits + first * shape_.parents * shape_.children;
      votes_->start(group);
      sweep_back(group, sums + first * rows_, grads.output + first * rows_, grads.norm);
      if (!call_.windows) continue;
      for_window_rows(*call_.windows, first, group.samples, [&](int64_t in_map, int64_t in_windows, int64_t length) {
        for (int64_t j = 0; j < length; ++j) grads.u[in_map + j] += group.grad_u[in_windows + j];
      });
    }
  }

 private:
  SampleGroup group_at(int64_t first) const {
    SampleGroup group{.samples = std::min(most_, shape_.batch - first),
                      .u = call_.windows ? windows_.get() : call_.u + first * width_,
                      .logits = call_.logits ? call_.logits + first * shape_.parents * shape_.children : nullptr,
                      .is_first = first == 0};
    if (!call_.windows) return group;
    parallel_for_(group.samples, [&](int64_t begin, int64_t end) {
      float* to = windows_.get() + begin * width_;
      if (call_.windows->padding > 0) std::fill_n(to, (end - begin) * width_, 0.0F);
      for_window_rows(*call_.windows, first + begin, end - begin, [&](int64_t in_map, int64_t at, int64_t length) {
        std::copy_n(call_.u + in_map, length, to + at);
      });
    });
    return group;
  }

  // Calls body(offset in a [samples,K,O] array).
  template <class Body>
  void for_each_parent(const SampleGroup& group, const Body& body) const {
    constexpr int64_t kLeastShared = 4096;
    const auto take = [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * rows_; at < end * rows_; at += shape_.out_dims) body(at);
    };
    group.samples* rows_ < kLeastShared ? take(0, group.samples) : parallel_for_(group.samples, take);
  }

  void make_parent(const float* sum, float* parent) const {
    call_.norm != nullptr ? LayerNorm(sum, shape_.out_dims, call_.norm).forward(parent)
                          : Squash(sum, shape_.out_dims).forward(parent);
  }

  float* guide(int64_t step) const { return step == 0 ? nullptr : guides_.get() + (step - 1) * most_ * rows_; }

  // In dynamic routing a guide is the sum of all earlier parents, and in inverted routing the last one, scaled.
  void make_guide(const SampleGroup& group, int64_t step, const float* earlier_sums) const {
    const float* earlier = call_.norm == nullptr ? guide(step - 1) : nullptr;
    for_each_parent(group, [&](int64_t at) {
      float* to = guide(step) + at;
      make_parent(earlier_sums + at, to);
      for (int64_t o = 0; o < shape_.out_dims; ++o) to[o] = guide_scale_ * to[o] + (earlier ? earlier[at + o] : 0);
    });
  }

  void sweep_back(const SampleGroup& group, const float* sums, const float* grad_output, float* grad_norm) const {
    const int64_t size = group.samples * rows_;
    const int64_t norm_size = call_.norm != nullptr ? 2 * shape_.out_dims : 0;
    const auto sums_of = [&](int64_t step) { return sums + step * iteration_step_; };
    for (int64_t step = 1; step < shape_.iterations; ++step) make_guide(group, step, sums_of(step - 1));
    const Scratch all_grad_sums(shape_.iterations * size);
    const Scratch grad_guide(size);
    std::vector<float> grad_parents(grad_output, grad_output + size);
    std::vector<float> grad_norms(group.samples * norm_size);  // Of each sample, so that no two threads add to one.
    for (int64_t step = shape_.iterations - 1; step >= 0; --step) {
      float* grad_sums = all_grad_sums.get() + step * size;
      const bool is_last = step + 1 == shape_.iterations;
      const bool accumulates = call_.norm == nullptr && step + 2 < shape_.iterations;
      for_each_parent(group, [&](int64_t at) {
        float* grad = &grad_parents[at];
        for (int64_t o = 0; !is_last && o < shape_.out_dims; ++o)
          grad[o] = guide_scale_ * grad_guide.get()[at + o] + (accumulates ? grad[o] : 0);
        if (call_.norm == nullptr) return Squash(sums_of(step) + at, shape_.out_dims).backward(grad, grad_sums + at);
        LayerNorm(sums_of(step) + at, shape_.out_dims, call_.norm)
            .backward(grad, grad_sums + at, &grad_norms[at / rows_ * norm_size]);
      });
      votes_->sweep_backward(step, guide(step), grad_sums, grad_guide.get());
    }
    for (int64_t at = 0; at < std::ssize(grad_norms); ++at) grad_norm[at % norm_size] += grad_norms[at];
  }

  const RoutingCall& call_;
  const RoutingShape shape_ = call_.shape;
  const int64_t iteration_step_;  // In the sums.
  const ParallelFor parallel_for_;
  const std::unique_ptr<Votes> votes_;
  const int64_t most_ = votes_->most_samples();
  const int64_t rows_ = shape_.parents * shape_.out_dims;
  const int64_t width_ = shape_.children * shape_.in_dims;
  const float guide_scale_ = call_.norm != nullptr ? 1 / std::sqrt(static_cast<float>(shape_.out_dims)) : 1;
  const Scratch guides_{(shape_.iterations - 1) * most_ * rows_};
  const Scratch windows_{call_.windows ? most_ * width_
                                       : 0};  // Of one group, so their memory does not grow with the map.
};

// Calls body(routing of some samples, the first of them). Shared matrices are small, so
// that each part of the batch can have a gradient of its own.
template <class Body>
void route_in_parts(const RoutingCall& call, float* grad_weight, ParallelFor parallel_for, const Body& body) {
  constexpr int64_t kMostParts = 8;
  const RoutingShape& shape = call.shape;
  const int64_t weights = shape.sets * shape.parents * shape.out_dims * shape.in_dims;
  const int64_t least_samples = std::max<int64_t>(8, 1024 * shape.sets / shape.children);
  const bool splits = sharing_pays(shape.children, shape.sets) && call.norm == nullptr;
  const auto parts = static_cast<int64_t>(
      std::bit_floor<uint64_t>(splits ? std::clamp<int64_t>(shape.batch / least_samples, 1, kMostParts) : 1));
  for_parts(parts, grad_weight, weights, parallel_for, [&](int64_t part, ParallelFor threads, float* own_grad_weight) {
    const int64_t first = shape.batch * part / parts;
    RoutingCall own = call;
    own.shape.batch = shape.batch * (part + 1) / parts - first;
    own.u += first * shape.children * shape.in_dims;
    if (own.logits != nullptr) own.logits += first * shape.parents * shape.children;
    body(Routing(own, shape.batch, own_grad_weight, threads), first);
  });
}

}  // namespace

void routing_forward(const RoutingCall& call, float* output, float* sums, ParallelFor parallel_for) {
  const int64_t rows = call.shape.parents * call.shape.out_dims;
  route_in_parts(call, nullptr, parallel_for, [&](const Routing& routing, int64_t first) {
    routing.forward(output + first * rows, sums + first * rows);
  });
}

void routing_backward(const RoutingCall& call, const float* sums, const RoutingGradients& grads,
                      ParallelFor parallel_for) {
  const RoutingShape& shape = call.shape;
  route_in_parts(call, grads.weight, parallel_for, [&](const Routing& routing, int64_t first) {
    RoutingGradients own = grads;
    own.output += first * shape.parents * shape.out_dims;
    own.u += first * shape.children * shape.in_dims;
    if (call.logits != nullptr) own.logits += first * shape.parents * shape.children;
    routing.backward(sums + first * shape.parents * shape.out_dims, own);
  });
}

}  // namespace flashcaps::kernels
