#include "tasks/numbers/fit.h"

#include <ATen/ATen.h>

#include "base/hash.h"
#include "ops/conv2d/inference.h"
#include "tasks/measured.h"
#include "tasks/numbers/head.h"
#include "train/fold_fit.h"
#include "train/ridge.h"

namespace flashcaps::tasks {
namespace {

constexpr std::array kPowers{1.0F, 0.5F, 0.1F};                               // The last is nearly a logarithm.
constexpr std::array kRidgePenalties{0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0};  // Relative to the number of features.

class NumbersFit : public train::FoldFit {
 public:
  NumbersFit(const train::Plan& plan, const config::Options& options)
      : FoldFit(plan, options),
        head_(dynamic_cast<const NumbersHead&>(*plan.classifier.model->head)),
        is_known_(~targets_.isnan()) {}

  std::vector<at::Tensor> run() const {
    const at::NoGradGuard no_grad;
    measure_columns();
    const at::Tensor linear = fit_linear_term(standardise(head_)).to(device_);
    std::vector<at::Tensor> by_epoch = held_out_terms();
    choose_mix(linear, by_epoch.back());
    const at::Tensor values = head_.mixed(linear, by_epoch.back(), head_.mix.value);
    const auto root_of = [&](const at::Tensor& of) {
      return NumbersHead::to_root(of, head_.unit.value, head_.power.value).cpu();
    };
    const at::Tensor errors = (root_of(values) - root_of(targets_.to(device_))).abs();
    for (int64_t column = 0; column < columns(); ++column)
      head_.half_width.value[column].fill_(conformal_limit(known_of(errors, column), kCoverage));
    for (at::Tensor& terms : by_epoch) terms = head_.with_intervals(head_.mixed(linear, terms, head_.mix.value)).cpu();
    return by_epoch;
  }

 private:
  int64_t columns() const { return targets_.size(1); }
  at::Tensor known_of(const at::Tensor& all, int64_t column) const {
    return all.select(1, column).masked_select(is_known_.select(1, column));
  }

  void measure_columns() const {
    for (int64_t column = 0; column < columns(); ++column) {
      const at::Tensor values = known_of(targets_, column).to(at::kDouble);
      const at::Tensor folds = folds_.of_images.masked_select(is_known_.select(1, column));
      if (values.numel() == 0 || values.min().equal(values.max()) || folds.min().equal(folds.max()))
        throw Error("the training images have too few different values of {} to learn it",
                    plan_.classifier.classes()[column]);
      head_.mean.value[column].copy_(values.mean());
      head_.spread.value[column].copy_(values.std());
      head_.unit.value[column].copy_(values.abs().mean());
      head_.least.value[column].fill_(values.min().item<double>() >= 0 ? 0 : -1e30);
    }
  }

  // From all views of these images to each power of these columns, which is [powers × columns].
  std::vector<ops::Affine> ridge(const at::Tensor& wholes, const at::Tensor& positions, const at::Tensor& roots) const {
    const int64_t views = wholes.size(0);
    std::vector<double> penalties(kRidgePenalties.begin(), kRidgePenalties.end());
    for (double& penalty : penalties) penalty *= static_cast<double>(wholes.size(2));
    return train::fit_ridge(
        wholes.index_select(1, positions).flatten(0, 1), roots.index_select(0, positions).flatten(1).repeat({views, 1}),
        at::full({views * positions.size(0)}, 1 / static_cast<double>(views), at::kFloat), penalties);
  }

  // Each column takes the power and the penalty with the least held-out error. -> its held-out outputs [images,columns]
  at::Tensor fit_linear_term(const at::Tensor& wholes) const {
    // Columns that are known for the same images share their solves.
    std::map<uint64_t, std::vector<int64_t>> alike;
    for (int64_t column = 0; column < columns(); ++column) {
      const at::Tensor known = is_known_.select(1, column).contiguous();
      alike[hash_bytes(bytes_of(known.const_data_ptr<bool>(), known.size(0)))].push_back(column);
    }
    at::Tensor chosen = at::empty_like(targets_);
    const at::Tensor powers = at::tensor(at::ArrayRef<float>(kPowers)).view({-1, 1});
    for (const auto& [pattern, own] : alike) {
      const at::Tensor known = is_known_.select(1, own.front());
      const at::Tensor unit = head_.unit.value.cpu().index_select(0, at::tensor(own));
      const at::Tensor values = targets_.index_select(1, at::tensor(own)).unsqueeze(1);
      const at::Tensor roots = NumbersHead::to_root(values, unit, powers);  // [images,powers,columns]
      const at::Tensor outputs = roots.repeat({std::ssize(kRidgePenalties), 1, 1, 1});
      for (int64_t fold = 0; fold < folds_.count; ++fold) {
        const at::Tensor held_out = scored_in(fold);
        for (int64_t at = 0;
             const ops::Affine& fit : ridge(wholes, (known & (folds_.of_images != fold)).nonzero().flatten(), roots))
          outputs[at++].flatten(1).index_copy_(0, held_out,
                                               ops::linear(wholes[0].index_select(0, held_out), fit.weight, fit.bias));
      }
      const at::Tensor errors = (NumbersHead::from_root(outputs, unit, powers) - values).abs().nansum(1);
      const std::vector<ops::Affine> finals = ridge(wholes, known.nonzero().flatten(), roots);
      for (int64_t at = 0; at < std::ssize(own); ++at) {
        const int64_t column = own[at];
        const int64_t allowed = head_.least.value[column].item<double>() == 0 ? powers.size(0) : 1;
        const auto best = errors.select(2, at).slice(1, 0, allowed).argmin().item<int64_t>();
        const int64_t penalty = best / allowed, power = best % allowed, output = power * std::ssize(own) + at;
        head_.power.value[column].fill_(kPowers.at(power));
        head_.linear_weight.value[column].copy_(finals[penalty].weight[output]);
        head_.linear_bias.value[column].copy_(finals[penalty].bias[output]);
        const auto [low, high] = roots.select(2, at).select(1, power).masked_select(known).aminmax();
        head_.root_range.value.select(1, column).copy_(at::stack({low - (high - low) / 4, high + (high - low) / 4}));
        chosen.select(1, column).copy_(outputs[penalty].select(2, at).select(1, power));
      }
    }
    return chosen;
  }

  // For each epoch, [images,2,columns] on the device. It also sets the maps' scale.
  std::vector<at::Tensor> held_out_terms() const {
    nn::Parameters parameters;
    const PatchSum sum(parameters, head_.channels, folds_.count * columns());
    const models::PatchVotes votes(parameters, head_.channels, folds_.count * columns());
    std::vector<at::Tensor> by_epoch = learn_each_fold(
        parameters,
        [&](const at::Tensor& features) {
          return head_.learnt_terms(sum, votes, features).unflatten(2, {folds_.count, -1}).transpose(1, 2).flatten(1);
        },
        [&](const at::Tensor& terms, const at::Tensor& targets) {
          return head_.loss_of_terms(terms.unflatten(1, {2, -1}), targets);
        },
        NAN);
    for (at::Tensor& terms : by_epoch) terms = terms.unflatten(1, {2, -1}).to(device_);

    const data::Subset few = data::sample(images_, 64, 0);
    const at::Tensor parts = sum.parts(head_.patches_of(plan_.kept_features.of(*few.split, few.rows)), head_.patches);
    head_.map_scale.value.copy_(parts.amax(1).reshape({-1, columns()}).quantile(0.75, 0).clamp_min(1e-6));
    return by_epoch;
  }

  // In quarters. The sum always has one, so that the maps mean something.
  void choose_mix(const at::Tensor& linear, const at::Tensor& terms) const {
    at::Tensor least = at::full_like(head_.mean.value, INFINITY);
    for (int summed = 1; summed <= 4; ++summed) {
      for (int routed = 0; routed <= (options_.routed ? 4 - summed : 0); ++routed) {
        const at::Tensor shares =
            at::tensor({summed, routed, 4 - summed - routed}).view({3, 1}).to(least.options()) / 4;
        const at::Tensor error = (head_.mixed(linear, terms, shares) - targets_.to(device_)).abs().nansum(0);
        head_.mix.value.copy_(shares.where(error < least, head_.mix.value));
        least = least.minimum(error);
      }
    }
  }

  const NumbersHead& head_;
  at::Tensor is_known_;
};

}  // namespace

std::vector<at::Tensor> fit_numbers(const train::Plan& plan, const config::Options& options) {
  return NumbersFit(plan, options).run();
}

}  // namespace flashcaps::tasks
