#pragma once

#include "models/heads/depths.h"

namespace flashcaps::tasks {

// A number as a sum over the places, each of which adds its share or nothing. Cross-validation declares another.
struct PatchSum {
  PatchSum(nn::Parameters& parameters, int64_t channels, int64_t columns);

  // patches [B,N,channels], not yet standardised -> [B,N,columns], whose mean is the standardised number less `offset`
  at::Tensor parts(const at::Tensor& patches, const models::Standardiser& standardiser) const;

  const nn::Parameter& weight;
  const nn::Parameter& bias;
  const nn::Parameter& offset;
};

// Each number is a mix of three estimates: a sum over the places, routing over them, and a linear term on the whole
// image. Its logits are the values, their lower ends and their upper ends.
class NumbersHead final : public models::DepthsHead {
 public:
  explicit NumbersHead(const models::Blueprint& blueprint);

  models::Output operator()(const at::Tensor& given, nn::Mode mode) const override;
  std::vector<models::LossTerm> losses(const models::Output& output, const at::Tensor& targets,
                                       double progress) const override;

  // The two estimates that learn by gradient, standardised. -> [B,2,columns]
  at::Tensor learnt_terms(const PatchSum& of_sum, const models::PatchVotes& of_routing,
                          const at::Tensor& features) const;
  // terms [B,2,columns], and targets [B,columns] in their own units, with NaN for none
  at::Tensor loss_of_terms(const at::Tensor& terms, const at::Tensor& targets) const;
  // In the columns' own units, from the linear term's outputs [B,columns] and those terms. `shares` is [3,columns].
  at::Tensor mixed(const at::Tensor& linear, const at::Tensor& terms, const at::Tensor& shares) const;
  at::Tensor with_intervals(const at::Tensor& values) const;

  // Errors often grow with the value, as a price's do. On a root of it they are alike, and a line fits better.
  static at::Tensor to_root(const at::Tensor& values, const at::Tensor& unit, const at::Tensor& power);
  static at::Tensor from_root(const at::Tensor& roots, const at::Tensor& unit, const at::Tensor& power);

  const PatchSum sum;
  // Each is [columns].
  const nn::Parameter& mean;
  const nn::Parameter& spread;
  const nn::Parameter& unit;
  const nn::Parameter& power;
  const nn::Parameter& least;       // 0 if no training value is negative.
  const nn::Parameter& half_width;  // Of the intervals, on the root.
  const nn::Parameter& map_scale;
  const nn::Parameter& root_range;  // [2,columns]: where the linear term stops.
  const nn::Parameter& mix;         // [3,columns]: the shares of the sum, the routing and the linear term.
};

}  // namespace flashcaps::tasks
