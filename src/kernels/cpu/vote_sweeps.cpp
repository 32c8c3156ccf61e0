#include "kernels/cpu/vote_sweeps.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vote_sweeps.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Floats>;

// Children are taken a few at a time: enough to spread the cost of updating the sums, and few enough that their votes
// stay in the L1 cache.
constexpr int kBlock = 4;

// The rows of scratch for each child and group: the vote less the centre, then two more.
constexpr int64_t kShareRow = kPose;
constexpr int64_t kPullRow = kPose + 1;
constexpr int64_t kScratchRows = kPose + 2;

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const float* rows, int64_t row) { return hn::Load(Floats(), rows + row * kVectorLanes); }
HWY_INLINE void store(Vector value, float* rows, int64_t row) { hn::Store(value, Floats(), rows + row * kVectorLanes); }
HWY_INLINE void add_to(Vector value, float* rows, int64_t row) { store(hn::Add(load(rows, row), value), rows, row); }

HWY_INLINE int64_t parent_offset(int64_t group) { return group * kParentRows * kVectorLanes; }
HWY_INLINE int64_t weight_offset(const VoteSweep& sweep, const Child& child, int64_t group) {
  return (child.index * sweep.groups + group) * kPose * kVectorLanes;
}
// `slot` is the child's place in its block.
HWY_INLINE float* held(const VoteSweep& sweep, int64_t group, int slot) {
  return sweep.scratch + (group * kBlock + slot) * kScratchRows * kVectorLanes;
}

// One entry of a child's vote for a group of parents, less their centre.
HWY_INLINE Vector deviation_at(const VoteSweep& sweep, const Child child, int64_t group, int row, int column) {
  const float* pose = sweep.pose + child.offset * kPose + 4 * row;
  const float* weight = sweep.weight + weight_offset(sweep, child, group);
  const Vector centre = load(sweep.gaussians + parent_offset(group), 4 * row + column);
  Vector deviation = hn::MulSub(all(pose[0]), load(weight, column), centre);
  FLASHCAPS_UNROLL
  for (int j = 1; j < 4; ++j) deviation = hn::MulAdd(all(pose[j]), load(weight, 4 * j + column), deviation);
  return column == 3 && row < 2 ? hn::Add(deviation, all(sweep.coordinates[2 * child.index + row])) : deviation;
}

// Holds a vote less the centre, and its logit as the share. With `grad_moments`, the pull is the gradient of the weight
// that the vote has in the moments.
template <bool kBackward>
HWY_INLINE void cast_vote(const VoteSweep& sweep, const Child child, int64_t group, const float* grad_moments,
                          float* kept) {
  const float* gaussian = sweep.gaussians + parent_offset(group);
  // Two sums of each kind, so that one need not wait for the last addition to the other.
  Vector logit[2]{load(gaussian, kLastRow), hn::Zero(Floats())};
  Vector pull[2]{kBackward ? load(grad_moments, kLastRow) : hn::Zero(Floats()), hn::Zero(Floats())};
  FLASHCAPS_UNROLL
  for (int first = 0; first < 4; first += 2) {
    FLASHCAPS_UNROLL
    for (int row = 0; row < 4; ++row) {
      FLASHCAPS_UNROLL
      for (int side = 0; side < 2; ++side) {
        const int column = first + side;
        const int dim = 4 * row + column;
        const Vector deviation = deviation_at(sweep, child, group, row, column);
        store(deviation, kept, dim);
        logit[side] = hn::NegMulAdd(hn::Mul(load(gaussian, kSecondRows + dim), deviation), deviation, logit[side]);
        if constexpr (kBackward) {
          const Vector slope = hn::MulAdd(load(grad_moments, kSecondRows + dim), deviation, load(grad_moments, dim));
          pull[side] = hn::MulAdd(slope, deviation, pull[side]);
        }
      }
    }
  }
  store(hn::Add(logit[0], logit[1]), kept, kShareRow);
  if constexpr (kBackward) store(hn::Add(pull[0], pull[1]), kept, kPullRow);
}

// Turns a block's logits into the softmax over parents, times the activation. The backward also turns each pull into
// the gradient of its logit, and adds to the activations' gradient.
template <int kCount, bool kBackward>
HWY_INLINE void assign(const VoteSweep& sweep, const Child* children, float* grad_activation) {
  using Block = Pack<kCount>;
  const auto row_of = [&](int64_t group, int64_t row) FLASHCAPS_INLINE_LAMBDA {
    return Block::from([&](int slot) FLASHCAPS_INLINE_LAMBDA { return load(held(sweep, group, slot), row); });
  };
  const auto set_row = [&](int64_t group, int64_t row, const Block& values) FLASHCAPS_INLINE_LAMBDA {
    FLASHCAPS_UNROLL
    for (int slot = 0; slot < kCount; ++slot) store(values.parts[slot], held(sweep, group, slot), row);
  };
  const auto summed = [](const Block& values) FLASHCAPS_INLINE_LAMBDA {
    return Block::from([&](int slot) FLASHCAPS_INLINE_LAMBDA { return hn::SumOfLanes(Floats(), values.parts[slot]); });
  };

  Block largest = row_of(0, kShareRow);
  for (int64_t group = 1; group < sweep.groups; ++group) largest = largest.max(row_of(group, kShareRow));
  largest =
      Block::from([&](int slot) FLASHCAPS_INLINE_LAMBDA { return hn::MaxOfLanes(Floats(), largest.parts[slot]); });
  Block total = Block::all(0);
  Block mean_pull = Block::all(0);
  for (int64_t group = 0; group < sweep.groups; ++group) {
    const Block power = exp_of_negative(row_of(group, kShareRow) - largest);
    set_row(group, kShareRow, power);
    total = total + power;
    if constexpr (kBackward) mean_pull = mean_pull.plus_product(power, row_of(group, kPullRow));
  }
  total = summed(total);
  if constexpr (kBackward) {
    mean_pull = summed(mean_pull) / total;
    FLASHCAPS_UNROLL
    for (int slot = 0; slot < kCount; ++slot)
      grad_activation[children[slot].offset] += hn::GetLane(mean_pull.parts[slot]);
  }
  const Block scale =
      Block::from([&](int slot) FLASHCAPS_INLINE_LAMBDA { return all(sweep.activation[children[slot].offset]); }) /
      total;
  for (int64_t group = 0; group < sweep.groups; ++group) {
    const Block share = row_of(group, kShareRow) * scale;
    set_row(group, kShareRow, share);
    if constexpr (kBackward) set_row(group, kPullRow, share * (row_of(group, kPullRow) - mean_pull));
  }
}

template <int kCount>
HWY_INLINE void add_block_moments(const VoteSweep& sweep, int64_t group, float* moments) {
  const float* kept = held(sweep, group, 0);
  Vector shares[kCount];
  Vector mass = load(moments, kLastRow);
  FLASHCAPS_UNROLL
  for (int slot = 0; slot < kCount; ++slot) {
    shares[slot] = load(kept, slot * kScratchRows + kShareRow);
    mass = hn::Add(mass, shares[slot]);
  }
  store(mass, moments, kLastRow);
  FLASHCAPS_UNROLL
  for (int dim = 0; dim < kPose; ++dim) {
    Vector first = load(moments, dim);
    Vector second = load(moments, kSecondRows + dim);
    FLASHCAPS_UNROLL
    for (int slot = 0; slot < kCount; ++slot) {
      const Vector deviation = load(kept, slot * kScratchRows + dim);
      const Vector weighted = hn::Mul(shares[slot], deviation);
      first = hn::Add(first, weighted);
      second = hn::MulAdd(weighted, deviation, second);
    }
    store(first, moments, dim);
    store(second, moments, kSecondRows + dim);
  }
}

// Adds to the Gaussians' gradient, and replaces each held vote by its gradient.
template <int kCount>
HWY_INLINE void differentiate_votes(const VoteSweep& sweep, int64_t group, const float* grad_moments,
                                    float* grad_gaussian) {
  float* kept = held(sweep, group, 0);
  const float* gaussian = sweep.gaussians + parent_offset(group);
  FLASHCAPS_UNROLL
  for (int slot = 0; slot < kCount; ++slot) add_to(load(kept, slot * kScratchRows + kPullRow), grad_gaussian, kLastRow);
  for (int dim = 0; dim < kPose; ++dim) {
    const Vector grad_first = load(grad_moments, dim);
    const Vector twice_grad_second = hn::Mul(all(2), load(grad_moments, kSecondRows + dim));
    const Vector twice_sharpness = hn::Mul(all(2), load(gaussian, kSecondRows + dim));
    Vector grad_centre = load(grad_gaussian, dim);
    Vector grad_sharpness = load(grad_gaussian, kSecondRows + dim);
    FLASHCAPS_UNROLL
    for (int slot = 0; slot < kCount; ++slot) {
      float* rows = kept + slot * kScratchRows * kVectorLanes;
      const Vector deviation = load(rows, dim);
      const Vector pulled = hn::Mul(load(rows, kPullRow), deviation);
      const Vector direct = hn::Mul(load(rows, kShareRow), hn::MulAdd(twice_grad_second, deviation, grad_first));
      const Vector grad_vote = hn::NegMulAdd(twice_sharpness, pulled, direct);
      store(grad_vote, rows, dim);
      grad_centre = hn::Sub(grad_centre, grad_vote);
      grad_sharpness = hn::NegMulAdd(pulled, deviation, grad_sharpness);
    }
    store(grad_centre, grad_gaussian, dim);
    store(grad_sharpness, grad_gaussian, kSecondRows + dim);
  }
}

// grad_weight += poseᵀ × grad_vote
HWY_INLINE void add_weight_gradient(const float* pose, const float* grad_vote, float* grad_weight) {
  FLASHCAPS_UNROLL
  for (int first = 0; first < 4; first += 2) {
    Vector sums[8];
    FLASHCAPS_UNROLL
    for (int at = 0; at < 8; ++at) sums[at] = load(grad_weight, 4 * first + at);
    FLASHCAPS_UNROLL
    for (int row = 0; row < 4; ++row) {
      FLASHCAPS_UNROLL
      for (int at = 0; at < 8; ++at)
        sums[at] = hn::MulAdd(all(pose[4 * row + first + at / 4]), load(grad_vote, 4 * row + at % 4), sums[at]);
    }
    FLASHCAPS_UNROLL
    for (int at = 0; at < 8; ++at) store(sums[at], grad_weight, 4 * first + at);
  }
}

// grad_pose += Σ over parents of grad_vote × weightᵀ
HWY_INLINE void add_pose_gradient(const VoteSweep& sweep, const Child& child, int slot, float* grad_pose) {
  Pack<kPose> grad;
  FLASHCAPS_UNROLL
  for (int first = 0; first < 4; first += 2) {
    auto sums = Pack<8>::all(0);
    for (int64_t group = 0; group < sweep.groups; ++group) {
      const float* grad_vote = held(sweep, group, slot);
      const float* weight = sweep.weight + weight_offset(sweep, child, group);
      FLASHCAPS_UNROLL
      for (int column = 0; column < 4; ++column) {
        FLASHCAPS_UNROLL
        for (int at = 0; at < 8; ++at) {
          sums.parts[at] = hn::MulAdd(load(grad_vote, 4 * (first + at / 4) + column),
                                      load(weight, 4 * (at % 4) + column), sums.parts[at]);
        }
      }
    }
    FLASHCAPS_UNROLL
    for (int at = 0; at < 8; ++at) grad.parts[4 * first + at] = sums.parts[at];
  }
  constexpr int kVectors = kPose / kVectorLanes;
  (Pack<kVectors>::load(grad_pose) + lane_sums<kVectors>(grad)).store(grad_pose);
}

// Follows one slot's held gradients back to the child's weights and pose.
HWY_INLINE void add_child_gradients(const VoteSweep& sweep, const Child child, int slot,
                                    const VoteSweepGradients& grads) {
  for (int64_t group = 0; group < sweep.groups; ++group) {
    add_weight_gradient(sweep.pose + child.offset * kPose, held(sweep, group, slot),
                        grads.weight + weight_offset(sweep, child, group));
  }
  add_pose_gradient(sweep, child, slot, grads.pose + child.offset * kPose);
}

// Even shares wait for no other parent, so the sums for a few columns of the pose stay in registers.
HWY_INLINE void add_even_moments(const VoteSweep& sweep, int64_t group, float* moments) {
  constexpr int kColumns = kRegisters / 16;
  FLASHCAPS_UNROLL
  for (int left = 0; left < 4; left += kColumns) {
    auto first = Pack<4 * kColumns>::all(0);
    auto second = first;
    Vector mass = hn::Zero(Floats());
    for (const Child& child : sweep.children) {
      const Vector share = all(sweep.even_share * sweep.activation[child.offset]);
      mass = hn::Add(mass, share);
      FLASHCAPS_UNROLL
      for (int at = 0; at < 4 * kColumns; ++at) {
        const Vector deviation = deviation_at(sweep, child, group, at / kColumns, left + at % kColumns);
        const Vector weighted = hn::Mul(share, deviation);
        first.parts[at] = hn::Add(first.parts[at], weighted);
        second.parts[at] = hn::MulAdd(weighted, deviation, second.parts[at]);
      }
    }
    if (left == 0) add_to(mass, moments, kLastRow);
    FLASHCAPS_UNROLL
    for (int at = 0; at < 4 * kColumns; ++at) {
      const int dim = 4 * (at / kColumns) + left + at % kColumns;
      add_to(first.parts[at], moments, dim);
      add_to(second.parts[at], moments, kSecondRows + dim);
    }
  }
}

// Holds the gradients of an evenly shared child's votes, and returns that of its share.
HWY_INLINE float differentiate_even_votes(const VoteSweep& sweep, const Child child, const float* grad_moments) {
  const Vector share = all(sweep.even_share * sweep.activation[child.offset]);
  Vector pull[2]{hn::Zero(Floats()), hn::Zero(Floats())};
  for (int64_t group = 0; group < sweep.groups; ++group) {
    const float* grad = grad_moments + parent_offset(group);
    pull[0] = hn::Add(pull[0], load(grad, kLastRow));
    FLASHCAPS_UNROLL
    for (int dim = 0; dim < kPose; ++dim) {
      const Vector deviation = deviation_at(sweep, child, group, dim / 4, dim % 4);
      const Vector grad_second = load(grad, kSecondRows + dim);
      const Vector slope = hn::MulAdd(grad_second, deviation, load(grad, dim));
      pull[dim % 2] = hn::MulAdd(slope, deviation, pull[dim % 2]);
      store(hn::Mul(share, hn::MulAdd(grad_second, deviation, slope)), held(sweep, group, 0), dim);
    }
  }
  return hn::ReduceSum(Floats(), hn::Add(pull[0], pull[1]));
}

int64_t lanes() { return kVectorLanes; }
int64_t scratch_floats(int64_t groups) { return groups * kBlock * kScratchRows * kVectorLanes; }

// The sweeps are taken by value: a vector store may alias anything, and would have a reference's fields loaded again.
void add_moments(const VoteSweep sweep, float* moments) {
  if (sweep.even_share > 0) {
    for (int64_t group = 0; group < sweep.groups; ++group)
      add_even_moments(sweep, group, moments + parent_offset(group));
    return;
  }
  for_blocks<kBlock>(std::ssize(sweep.children), [&](int64_t first, auto count) FLASHCAPS_INLINE_LAMBDA {
    const Child* children = sweep.children.data() + first;
    for (int slot = 0; slot < count; ++slot) {
      for (int64_t group = 0; group < sweep.groups; ++group)
        cast_vote<false>(sweep, children[slot], group, nullptr, held(sweep, group, slot));
    }
    assign<count, false>(sweep, children, nullptr);
    for (int64_t group = 0; group < sweep.groups; ++group)
      add_block_moments<count>(sweep, group, moments + parent_offset(group));
  });
}

void add_gradients(const VoteSweep sweep, const float* grad_moments, const VoteSweepGradients grads) {
  if (sweep.even_share > 0) {
    for (const Child child : sweep.children) {
      grads.activation[child.offset] += sweep.even_share * differentiate_even_votes(sweep, child, grad_moments);
      add_child_gradients(sweep, child, 0, grads);
    }
    return;
  }
  for_blocks<kBlock>(std::ssize(sweep.children), [&](int64_t first, auto count) FLASHCAPS_INLINE_LAMBDA {
    const Child* children = sweep.children.data() + first;
    for (int slot = 0; slot < count; ++slot) {
      for (int64_t group = 0; group < sweep.groups; ++group)
        cast_vote<true>(sweep, children[slot], group, grad_moments + parent_offset(group), held(sweep, group, slot));
    }
    assign<count, true>(sweep, children, grads.activation);
    for (int64_t group = 0; group < sweep.groups; ++group) {
      differentiate_votes<count>(sweep, group, grad_moments + parent_offset(group),
                                 grads.gaussians + parent_offset(group));
    }
    for (int slot = 0; slot < count; ++slot) add_child_gradients(sweep, children[slot], slot, grads);
  });
}

}  // namespace
}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(lanes);
HWY_EXPORT(scratch_floats);
HWY_EXPORT(add_moments);
HWY_EXPORT(add_gradients);

int64_t vote_lanes() { return HWY_DYNAMIC_DISPATCH(lanes)(); }
int64_t vote_scratch_floats(int64_t groups) { return HWY_DYNAMIC_DISPATCH(scratch_floats)(groups); }

void add_vote_moments(const VoteSweep& sweep, float* moments) { HWY_DYNAMIC_DISPATCH(add_moments)(sweep, moments); }

void add_vote_gradients(const VoteSweep& sweep, const float* grad_moments, const VoteSweepGradients& grads) {
  HWY_DYNAMIC_DISPATCH(add_gradients)(sweep, grad_moments, grads);
}

}  // namespace flashcaps::kernels
#endif
