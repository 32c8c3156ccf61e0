#include "train/fold_fit.h"

#include <ATen/ATen.h>

#include "base/host.h"
#include "base/progress.h"
#include "train/optimizer.h"

namespace flashcaps::train {

FoldFit::FoldFit(const Plan& plan, const config::Options& options)
    : plan_(plan),
      options_(options),
      images_(plan.partition.train),
      folds_(plan.cross_folds.value()),
      device_(plan.classifier.model->parameters.all().front().value.device()),
      targets_(plan.classifier.task->targets(data::labels_at(*images_.split, images_.rows), {})),
      position_of_row_(at::zeros({images_.split->size()}, at::kLong)
                           .index_copy_(0, at::tensor(images_.rows), at::arange(images_.size()))) {}

void FoldFit::for_each_piece(int64_t view, const std::function<void(int64_t, const at::Tensor&)>& visit) const {
  constexpr int64_t kImagesAtOnce = 16;
  for (int64_t first = 0; first < images_.size(); first += kImagesAtOnce) {
    check_interrupt();
    const auto rows = std::span(images_.rows).subspan(first, std::min(kImagesAtOnce, images_.size() - first));
    visit(first, plan_.kept_features.in_view(*images_.split, rows, view));
  }
}

at::Tensor FoldFit::scored_in(int64_t fold) const {
  return (folds_.of_images.index_select(0, folds_.scored) == fold).nonzero().flatten();
}

at::Tensor FoldFit::positions_of(at::IntArrayRef rows) const {
  return position_of_row_.index_select(0, at::tensor(rows));
}

at::Tensor FoldFit::standardise(const models::DepthsHead& head) const {
  const at::Tensor wholes =
      at::empty({plan_.kept_features.views(), images_.size(), head.whole.mean.shape[0]}, at::kFloat);
  for (int64_t view = 0; view < wholes.size(0); ++view) {
    for_each_piece(view, [&](int64_t first, const at::Tensor& features) {
      wholes[view].narrow(0, first, features.size(0)).copy_(head.whole_of(features));
    });
  }
  const auto [variances, means] = at::var_mean(wholes.flatten(0, 1), {0}, false);
  head.whole.fit(means, variances, head.emphasis());
  // A patch varies about its image's mean, and that mean varies between the images.
  const int64_t channels = head.channels;
  const at::Tensor within = (variances + means.square()).narrow(0, channels, channels);
  head.patches.fit(means.narrow(0, 0, channels), variances.narrow(0, 0, channels) + within, at::ones({1}));
  return wholes.sub_(head.whole.mean.value.cpu()).mul_(head.whole.scale.value.cpu());
}

std::vector<at::Tensor> FoldFit::learn_each_fold(
    nn::Parameters& parameters, const std::function<at::Tensor(const at::Tensor&)>& outputs_of,
    const std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>& loss_of, const at::Scalar& none) const {
  const int64_t steps = options_.steps.value_or(0);
  parameters.initialise(options_.seed, {}, device_);
  Optimizer optimizer(parameters, options_.weight_decay);

  at::Tensor held_out;
  // -> [B × folds,outputs]
  const auto pass = [&](const at::Tensor& features, const at::Tensor& positions) {
    const at::Tensor outputs = outputs_of(features).unflatten(1, {folds_.count, -1});
    const at::Tensor own = ops::upload(folds_.of_images.index_select(0, positions), device_).view({-1, 1, 1});
    if (!held_out.defined()) held_out = outputs.new_zeros({images_.size(), outputs.size(2)});
    held_out.index_copy_(0, ops::upload(positions, device_),
                         outputs.detach().gather(1, own.expand({-1, 1, outputs.size(2)})).squeeze(1));
    return outputs.flatten(0, 1);
  };
  const auto targets_of = [&](const at::Tensor& positions) {
    const at::Tensor repeated = targets_.index_select(0, positions.repeat_interleave(folds_.count));
    const at::Tensor is_own = folds_.of_images.index_select(0, positions).unsqueeze(1) == at::arange(folds_.count);
    return ops::upload(repeated.index_fill(0, is_own.flatten().nonzero().flatten(), none), device_);
  };

  const Random random(options_.seed);
  Progress progress("cross-validating, step", 0, steps, 3);
  std::vector<at::Tensor> by_epoch;
  for (int64_t step = 0; step < steps;) {
    const std::vector<int64_t> order =
        plan_.training.epoch_order(options_.balance, random["order"][std::ssize(by_epoch)]);
    for (int64_t first = 0; first < std::ssize(order) && step < steps; first += plan_.batch_size, ++step) {
      const at::AutoGradMode learning(true);
      const auto rows = std::span(order).subspan(first, std::min(plan_.batch_size, std::ssize(order) - first));
      const at::Tensor positions = positions_of({rows.data(), rows.size()});
      loss_of(pass(plan_.kept_features.local_of(*images_.split, rows, random["view"][step]), positions),
              targets_of(positions))
          .backward();
      optimizer.set_step(step, steps, options_.lr * schedule(step, steps, options_.warmup));
      optimizer.update(false);
      progress.advance(step + 1);
    }
    if (step == steps)
      for_each_piece(
          0, [&](int64_t first, const at::Tensor& features) { pass(features, first + at::arange(features.size(0))); });
    by_epoch.push_back(held_out.cpu().index_select(0, folds_.scored));
  }
  if (!by_epoch.back().isfinite().all().item<bool>())
    throw Error("the cross-validation's logits are not finite. Try a lower --lr");
  return by_epoch;
}

}  // namespace flashcaps::train
