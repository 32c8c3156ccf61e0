#include "kernels/cpu/vote_moments.h"

#include <cmath>
#include <vector>

#include "kernels/cpu/vote_sweeps.h"

namespace flashcaps::kernels {
namespace {

constexpr int64_t kLeastPartChildren = 16;
// Each part has its own sums for the windows of a round, so rounds bound the memory.
constexpr int64_t kRoundWindows = 64;

// Children are parted by type. No two parts then touch the same weight or capsule, however windows overlap, and a
// part's weights stay in the L2 cache from one window to the next.
std::vector<std::vector<Child>> part_children(const VoteShape& shape) {
  const int64_t positions = shape.kernel_height * shape.kernel_width;
  const int64_t types = ceil_div(kLeastPartChildren, positions);
  std::vector<std::vector<Child>> parts(ceil_div(shape.types, types));
  for (int64_t position = 0; position < positions; ++position) {
    const int64_t in_map = position / shape.kernel_width * shape.width + position % shape.kernel_width;
    for (int64_t type = 0; type < shape.types; ++type)
      parts[type / types].push_back({position * shape.types + type, in_map * shape.types + type});
  }
  return parts;
}

// Between [count,rows,parents] and the sweeps' [count,groups,rows,lanes].
struct Grouping {
  int64_t parents;
  int64_t rows;
  int64_t lanes = vote_lanes();
  int64_t groups = ceil_div(parents, lanes);
  int64_t floats = groups * rows * lanes;  // For each of `count`.

  // Unused lanes get zero, and `last_filler` in the last row.
  void pack(const float* from, int64_t count, float* to, float last_filler = 0) const {
    for_each_run(count, [&](int64_t plain, int64_t grouped, int64_t used, int64_t row) {
      std::copy_n(from + plain, used, to + grouped);
      std::fill(to + grouped + used, to + grouped + lanes, row == rows - 1 ? last_filler : 0);
    });
  }
  void unpack(const float* from, int64_t count, float* to) const {
    for_each_run(count, [&](int64_t plain, int64_t grouped, int64_t used, int64_t /*row*/) {
      std::copy_n(from + grouped, used, to + plain);
    });
  }

 private:
  template <class Visit>
  void for_each_run(int64_t count, const Visit& visit) const {
    for (int64_t item = 0; item < count; ++item) {
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t row = 0; row < rows; ++row) {
          visit((item * rows + row) * parents + group * lanes, item * floats + (group * rows + row) * lanes,
                std::min(lanes, parents - group * lanes), row);
        }
      }
    }
  }
};

// What the forward and the backward have in common. Each sums an array [kParentRows,parents] for every window.
class Pass {
 public:
  Pass(const VoteShape& shape, const VoteArrays<const float>& inputs, const float* coordinates,
       ParallelFor parallel_for)
      : weights{shape.parents, kPose},
        parents{shape.parents, kParentRows},
        shape_(shape),
        inputs_(inputs),
        coordinates_(coordinates),
        parallel_for_(parallel_for),
        parts_(part_children(shape)),
        round_(std::min(kRoundWindows, shape.windows())),
        weight_(shape.children() * weights.floats),
        gaussians_(round_ * parents.floats),
        sums_(part_count() * round_ * parents.floats) {
    parallel_for(shape.children(), [&](int64_t begin, int64_t end) {
      weights.pack(inputs.weight + begin * kPose * shape.parents, end - begin, weight_.get() + begin * weights.floats);
    });
  }

  // Calls round(first, count), which must sweep each part of those windows. Their sums then go to `totals`.
  template <class Round>
  void run(float* totals, const Round& round) {
    for (int64_t first = 0; first < shape_.windows(); first += round_) {
      const int64_t count = std::min(round_, shape_.windows() - first);
      const int64_t plain = kParentRows * shape_.parents;
      parents.pack(inputs_.gaussians + first * plain, count, gaussians_.get(), -INFINITY);
      round(first, count);
      parallel_for_(count, [&](int64_t begin, int64_t end) {
        for (int64_t window = begin; window < end; ++window) {
          float* total = sums(0, window);
          for (int64_t part = 1; part < part_count(); ++part)
            std::transform(total, total + parents.floats, sums(part, window), total, std::plus());
          parents.unpack(total, 1, totals + (first + window) * plain);
        }
      });
    }
  }

  int64_t part_count() const { return std::ssize(parts_); }
  Scratch scratch() const { return Scratch(vote_scratch_floats(parents.groups)); }

  // In capsules from the start of the maps.
  int64_t corner(int64_t window) const {
    const int64_t column = window % shape_.columns();
    const int64_t row = window / shape_.columns() % shape_.rows();
    const int64_t image = window / shape_.columns() / shape_.rows();
    return ((image * shape_.height + row * shape_.stride) * shape_.width + column * shape_.stride) * shape_.types;
  }

  VoteSweep sweep(int64_t part, int64_t window, const Scratch& scratch) const {
    return {.children = parts_[part],
            .groups = parents.groups,
            .even_share = shape_.even ? 1 / static_cast<float>(shape_.parents) : 0,
            .pose = inputs_.pose + corner(window) * kPose,
            .activation = inputs_.activation + corner(window),
            .weight = weight_.get(),
            .coordinates = coordinates_,
            .gaussians = gaussians_.get() + window % round_ * parents.floats,
            .scratch = scratch.get()};
  }

  float* cleared_sums(int64_t part, int64_t window) const {
    std::fill_n(sums(part, window), parents.floats, 0.0F);
    return sums(part, window);
  }

  const Grouping weights;
  const Grouping parents;

 private:
  float* sums(int64_t part, int64_t window) const {
    return sums_.get() + (part * round_ + window % round_) * parents.floats;
  }

  VoteShape shape_;
  VoteArrays<const float> inputs_;
  const float* coordinates_;
  ParallelFor parallel_for_;
  std::vector<std::vector<Child>> parts_;
  int64_t round_;
  Scratch weight_;
  Scratch gaussians_;
  Scratch sums_;
};

}  // namespace

void vote_moments_forward(const VoteShape& shape, const VoteArrays<const float>& inputs, const float* coordinates,
                          float* moments, ParallelFor parallel_for) {
  Pass pass(shape, inputs, coordinates, parallel_for);
  pass.run(moments, [&](int64_t first, int64_t count) {
    parallel_for(pass.part_count() * count, [&](int64_t begin, int64_t end) {
      const Scratch scratch = pass.scratch();
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task / count;
        const int64_t window = first + task % count;
        add_vote_moments(pass.sweep(part, window, scratch), pass.cleared_sums(part, window));
      }
    });
  });
}

void vote_moments_backward(const VoteShape& shape, const VoteArrays<const float>& inputs, const float* coordinates,
                           const float* grad_moments, const VoteArrays<float>& grads, ParallelFor parallel_for) {
  Pass pass(shape, inputs, coordinates, parallel_for);
  // Images share no capsule either, so they are dealt out to slices. Each slice has its own gradient of the weights,
  // and needs many windows to make up for that.
  constexpr int64_t kLeastSliceWindows = 256;
  const int64_t image_windows = shape.rows() * shape.columns();
  const int64_t slices =
      std::max<int64_t>(1, std::min(kRoundWindows / image_windows, shape.windows() / kLeastSliceWindows));
  const int64_t size = shape.children() * pass.weights.floats;
  const Scratch grad_weights = Scratch::zeros(slices * size);
  const Scratch grouped(std::min(kRoundWindows, shape.windows()) * pass.parents.floats);
  pass.run(grads.gaussians, [&](int64_t first, int64_t count) {
    pass.parents.pack(grad_moments + first * kParentRows * shape.parents, count, grouped.get());
    parallel_for(pass.part_count() * slices, [&](int64_t begin, int64_t end) {
      const Scratch scratch = pass.scratch();
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task / slices, slice = task % slices;
        for (int64_t window = first; window < first + count; ++window) {
          if (window / image_windows % slices != slice) continue;
          const int64_t corner = pass.corner(window);
          add_vote_gradients(pass.sweep(part, window, scratch), grouped.get() + (window - first) * pass.parents.floats,
                             {grads.pose + corner * kPose, grads.activation + corner, grad_weights.get() + slice * size,
                              pass.cleared_sums(part, window)});
        }
      }
    });
  });
  parallel_for(shape.children(), [&](int64_t begin, int64_t end) {
    float* const total = grad_weights.get() + begin * pass.weights.floats;
    for (int64_t slice = 1; slice < slices; ++slice)
      std::transform(total, total + (end - begin) * pass.weights.floats, total + slice * size, total, std::plus());
    pass.weights.unpack(total, end - begin, grads.weight + begin * kPose * shape.parents);
  });
}

}  // namespace flashcaps::kernels
