// Orders the sweeps, and does the small work between them.
#include "kernels/cpu/routing/routing.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "kernels/cpu/routing/layer_norm.h"
#include "kernels/cpu/routing/squash.h"
#include "kernels/cpu/routing/sweeps.h"
#include "kernels/cpu/routing/votes.h"
#include "kernels/cpu/routing/windows.h"

namespace flashcaps::kernels {
namespace {

// The limits are fitted to the times of benchmarks/routing_sweep.py.
std::unique_ptr<Votes> choose_votes(const RoutingCall& call, const VotesSetup& setup, const RoutingTrace& trace,
                                    float* grad_votes) {
  const RoutingShape& shape = setup.shape;
  if (call.votes) return given_votes(setup, *call.votes, trace.softmax, grad_votes);
  if (sharing_pays(shape.children, shape.sets))
    return shared_votes(setup, setup.form.over_children ? nullptr : trace.softmax);
  const bool fills_lanes = 4 * shape.batch >= 3 * routing_lanes(shape);
  return fills_lanes && shape.in_dims < 32 ? recomputed_votes(setup) : stored_votes(setup);
}

// Waking other threads would take longer than less work.
constexpr int64_t kLeastSharedWork = 50'000;

int64_t work_of(const RoutingShape& shape) {
  return shape.batch * shape.children * shape.parents * (shape.in_dims + shape.out_dims);
}

// Routes the samples of the call from `begin` to `end`. In a forward, `grads` are all null.
class Routing {
 public:
  Routing(const RoutingCall& call, int64_t begin, int64_t end, const RoutingTrace& trace, const RoutingGradients& grads,
          ParallelFor parallel_for)
      : call_(call), begin_(begin), end_(end), trace_(trace), grads_(grads), threads_(parallel_for) {}

  void forward(float* output) {
    for (int64_t first = begin_; first < end_; first += most_) {
      start(first);
      iterate(0);
      squash(last_, nullptr, output + first * rows_);
    }
  }

  void backward() {
    for (int64_t first = begin_; first < end_; first += most_) {
      start(first);
      if (trace_.sums == nullptr) {
        iterate(form_.detach ? last_ : 0);
      } else {
        for (int64_t step = 0; step < last_; ++step) make_guide_after(step);
      }
      sweep_back();
      if (call_.windows) scatter_windows(*call_.windows, group_.grad_u, first, group_.samples, grads_.u);
    }
  }

 private:
  void start(int64_t first) {
    const auto own = [&](auto* array, int64_t size) { return array != nullptr ? array + first * size : nullptr; };
    group_ = {.first = first,
              .samples = std::min(most_, end_ - first),
              .u = call_.windows ? windows_.get() : own(call_.u, width_),
              .logits = own(call_.logits, shape_.parents * shape_.children),
              .grad_u = call_.windows ? grad_windows_.get() : own(grads_.u, width_),
              .grad_logits = own(grads_.logits, shape_.parents * shape_.children),
              .is_first = first == begin_};
    if (call_.windows) {
      parallel_for_(group_.samples, [&](int64_t begin, int64_t end) {
        gather_windows(*call_.windows, call_.u, first + begin, end - begin, windows_.get() + begin * width_);
      });
    }
    votes_->start(group_);
  }

  // The group's arrays of an iteration, as Votes takes them.
  float* guide(int64_t step) const { return step == 0 ? nullptr : guides_.get() + (step - 1) * most_ * rows_; }
  float* sums(int64_t step) const {
    return trace_.sums == nullptr ? own_sums_.get() + step * most_ * rows_
                                  : trace_.sums + (step * call_.shape.batch + group_.first) * rows_;
  }
  float* softmax(int64_t step) const {
    if (!form_.over_children || call_.votes || (step == 0 && call_.logits == nullptr)) return nullptr;
    return trace_.softmax + (step * call_.shape.batch + group_.first) * shape_.parents * kSoftmaxFields;
  }
  int64_t group_parents() const { return group_.samples * shape_.parents; }

  // Calls body(offset in an array [samples,K,O], floats) for some whole samples at a time.
  template <class Body>
  void for_samples(const Body& body) const {
    constexpr int64_t kLeastShared = 16384;
    if (group_.samples * rows_ < kLeastShared) return body(0, group_.samples * rows_);
    parallel_for_(group_.samples, [&](int64_t begin, int64_t end) { body(begin * rows_, (end - begin) * rows_); });
  }

  void iterate(int64_t first_step) const {
    for (int64_t step = first_step; step <= last_; ++step) {
      softmax(step) != nullptr ? sweep_over_children(step) : votes_->sweep(guide(step), nullptr, sums(step));
      for (float* own = sums(step); call_.bias != nullptr && own < sums(step) + group_.samples * rows_; own += rows_)
        std::transform(own, own + rows_, call_.bias, own, std::plus());
      if (step < last_) make_guide_after(step);
    }
  }

  // The largest logit is known only after the sweep, and nearly always zero does as well for a shift. Where it does
  // not, the sweep is repeated.
  void sweep_over_children(int64_t step) const {
    constexpr float kMostMisjudged = 20;
    float* const first = softmax(step);
    float* const end = first + group_parents() * kSoftmaxFields;
    const auto sweep = [&] {
      for (float* own = first; own < end; own += kSoftmaxFields)
        own[kPeak] = form_.leaky ? 0 : -INFINITY, own[kTotal] = 0;
      votes_->sweep(guide(step), first, sums(step));
    };
    std::fill(first, end, 0.0F);
    sweep();
    bool is_misjudged = false;
    for (float* own = first; own < end; own += kSoftmaxFields) {
      if (std::abs(own[kPeak]) > kMostMisjudged) own[kShift] = own[kPeak], is_misjudged = true;
    }
    if (is_misjudged) sweep();
    float* sum = sums(step);
    for (float* own = first; own < end; own += kSoftmaxFields, sum += dims_) {
      own[kScale] = 1 / (own[kTotal] + (form_.leaky ? std::exp(-own[kShift]) : 0));
      std::for_each(sum, sum + dims_, [scale = own[kScale]](float& value) { value *= scale; });
    }
  }

  Squashing squashing(int64_t step, int64_t at, int64_t floats) const {
    return {form_.squash, form_.cosine && step < last_, floats / dims_, dims_, sums(step) + at};
  }
  // Inverted routing scales its agreements.
  float norm_scale(int64_t step) const { return step < last_ ? 1 / std::sqrt(static_cast<float>(dims_)) : 1; }

  // The last iteration's parents, or another's part in the guides.
  void squash(int64_t step, const float* earlier, float* parents) const {
    for_samples([&](int64_t first, int64_t floats) {
      if (call_.norm == nullptr)
        return squash_forward(squashing(step, first, floats), earlier ? earlier + first : nullptr, parents + first);
      for (int64_t at = first; at < first + floats; at += dims_)
        LayerNorm(sums(step) + at, dims_, call_.norm, norm_scale(step)).forward(parents + at);
    });
  }

  void make_guide_after(int64_t step) const { squash(step, form_.accumulate ? guide(step) : nullptr, guide(step + 1)); }

  void sweep_back() const {
    const int64_t size = group_.samples * rows_;
    float* const grad_guide = grad_vectors_.get();
    float* const grad_parents = grad_guide + size;  // Of all later guides, if they accumulate.
    const int64_t norm_size = call_.norm != nullptr ? 2 * dims_ : 0;
    std::vector<float> grad_norms(group_.samples * norm_size);  // Of each sample, so that no two threads add to one.
    const int64_t final_step = form_.detach ? last_ : 0;
    for (int64_t step = last_; step >= final_step; --step) {
      float* const grad_sums = grad_parents + (step + 1) * size;
      const bool accumulates = form_.accumulate && step + 1 < last_;
      const float* grad = step == last_ ? grads_.output + group_.first * rows_ : grad_parents;
      for_samples([&](int64_t first, int64_t floats) {
        float* to = grad_parents + first;
        if (accumulates) std::transform(to, to + floats, grad_guide + first, to, std::plus());
        if (!accumulates && step < last_) std::copy_n(grad_guide + first, floats, to);
        if (call_.norm == nullptr)
          return squash_backward(squashing(step, first, floats), grad + first, grad_sums + first);
        for (int64_t at = first; at < first + floats; at += dims_) {
          LayerNorm(sums(step) + at, dims_, call_.norm, norm_scale(step))
              .backward(grad + at, grad_sums + at, &grad_norms[at / rows_ * norm_size]);
        }
      });
      for (int64_t at = 0; call_.bias != nullptr && at < size; at += rows_)
        std::transform(grads_.bias, grads_.bias + rows_, grad_sums + at, grads_.bias, std::plus());
      const std::vector<float> fields = softmax_with_gradients(step, grad_sums);
      votes_->sweep_backward(step, guide(step), fields.empty() ? nullptr : fields.data(), grad_sums,
                             step > final_step ? grad_guide : nullptr);
    }
    for (int64_t at = 0; at < std::ssize(grad_norms); ++at) grads_.norm[at % norm_size] += grad_norms[at];
  }

  // Σ coupling × (vote · grad_sums) is the sum of votes times grad_sums, so it needs no sweep.
  std::vector<float> softmax_with_gradients(int64_t step, const float* grad_sums) const {
    if (softmax(step) == nullptr) return {};
    std::vector<float> fields(softmax(step), softmax(step) + group_parents() * kSoftmaxFields);
    for (int64_t parent = 0; parent < group_parents(); ++parent) {
      const float *sum = sums(step) + parent * dims_, *grad = grad_sums + parent * dims_;
      const float* bias = call_.bias != nullptr ? call_.bias + parent % shape_.parents * dims_ : nullptr;
      fields[parent * kSoftmaxFields + kMeanGradient] = static_cast<float>(
          sum_over(dims_, [&](int64_t o) { return (sum[o] - (bias != nullptr ? bias[o] : 0)) * grad[o]; }));
    }
    return fields;
  }

  const RoutingCall& call_;
  const int64_t begin_, end_;
  const RoutingTrace trace_;
  const RoutingGradients grads_;
  const ParallelFor threads_;
  const RoutingForm form_ = call_.form;
  const RoutingShape shape_ = call_.shape.with_batch(end_ - begin_);
  const ParallelFor parallel_for_ = work_of(shape_) >= kLeastSharedWork ? threads_ : kOnThisThread;
  const std::unique_ptr<Votes> votes_ =
      choose_votes(call_, {shape_, form_, call_.weight, grads_.weight, parallel_for_}, trace_, grads_.votes);
  const int64_t most_ = votes_->most_samples();
  const int64_t last_ = shape_.iterations - 1;
  const int64_t dims_ = shape_.out_dims;
  const int64_t rows_ = shape_.parents * dims_;
  const int64_t width_ = shape_.children * shape_.in_dims;
  const Scratch guides_{last_ * most_ * rows_};
  const Scratch own_sums_{trace_.sums == nullptr ? shape_.iterations * most_ * rows_ : 0};
  const Scratch grad_vectors_{grads_.output != nullptr ? (shape_.iterations + 2) * most_ * rows_ : 0};
  // Of one group, so their memory does not grow with the map.
  const Scratch windows_{call_.windows ? most_ * width_ : 0};
  const Scratch grad_windows_{call_.windows && grads_.output != nullptr ? most_ * width_ : 0};
  SampleGroup group_{};
};

// Shared matrices are small, so that each part of the batch can have a gradient of its own. Given votes have none.
int64_t count_parts(const RoutingCall& call) {
  constexpr int64_t kMostOfShared = 8, kMostOfGiven = 256;
  const RoutingShape& shape = call.shape;
  if (call.votes)
    return std::clamp(work_of(shape) / (kLeastSharedWork / 4), int64_t{1}, std::min(shape.batch, kMostOfGiven));
  if (!sharing_pays(shape.children, shape.sets) || call.norm != nullptr) return 1;
  const int64_t least_samples = std::max<int64_t>(8, 1024 * shape.sets / shape.children);
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp(shape.batch / least_samples, int64_t{1}, kMostOfShared)));
}

// Calls body(routing) for each part of the batch.
template <class Body>
void route_in_parts(const RoutingCall& call, const RoutingTrace& trace, const RoutingGradients& grads,
                    ParallelFor parallel_for, const Body& body) {
  const RoutingShape& shape = call.shape;
  const int64_t parts = count_parts(call), rows = shape.parents * shape.out_dims;
  std::vector<float> grad_biases(grads.bias != nullptr ? parts * rows : 0);
  const auto route = [&](int64_t part, ParallelFor threads, float* grad_weight) {
    RoutingGradients own = grads;
    own.weight = grad_weight;
    if (grads.bias != nullptr) own.bias = &grad_biases[part * rows];
    body(Routing(call, shape.batch * part / parts, shape.batch * (part + 1) / parts, trace, own, threads));
  };
  if (call.votes) {
    parallel_for(parts, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) route(part, kOnThisThread, nullptr);
    });
  } else {
    for_parts(parts, grads.weight, shape.sets * rows * shape.in_dims, parallel_for, route);
  }
  for (auto own = grad_biases.begin(); own != grad_biases.end(); own += rows)
    std::transform(own, own + rows, grads.bias, grads.bias, std::plus());
}

}  // namespace

void routing_forward(const RoutingCall& call, float* output, const RoutingTrace& trace, ParallelFor parallel_for) {
  route_in_parts(call, trace, {}, parallel_for, [&](Routing&& routing) { routing.forward(output); });
}

void routing_backward(const RoutingCall& call, const RoutingTrace& trace, const RoutingGradients& grads,
                      ParallelFor parallel_for) {
  const RoutingShape& shape = call.shape;
  if (const auto& map = call.windows)
    std::fill_n(grads.u, map->images * map->sizes[0] * map->sizes[1] * map->sizes[2] * map->values, 0.0F);
  if (call.logits != nullptr) std::fill_n(grads.logits, shape.batch * shape.parents * shape.children, 0.0F);
  if (call.norm != nullptr) std::fill_n(grads.norm, 2 * shape.out_dims, 0.0F);
  if (call.bias != nullptr) std::fill_n(grads.bias, shape.parents * shape.out_dims, 0.0F);
  route_in_parts(call, trace, grads, parallel_for, [](Routing&& routing) { routing.backward(); });
}

}  // namespace flashcaps::kernels
