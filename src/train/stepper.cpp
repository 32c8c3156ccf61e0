#include "train/stepper.h"

#include <ATen/ATen.h>

#include "base/clock.h"
#include "base/errors.h"
#include "data/decoys.h"
#include "devices/compute.h"
#include "nn/routing_rule.h"
#include "ops/back_ends.h"

namespace flashcaps::train {
namespace {

// Least where all scores are zero or, if they sum to one, equal.
models::LossTerm decoy_loss(const at::Tensor& scores, const at::Tensor& decoys) {
  constexpr double kWeight = 3;
  return {"decoys", kWeight * (scores.square().sum(1) * decoys).mean()};
}

// A user's routing rule may do anything. A graph keeps its own memory beside that of the other steps, and a step too
// large for that is not bound by its launches anyway.
bool can_replay(const Plan& plan, const config::Options& options, at::Device device) {
  const bool is_allowed = device.is_cuda() ? ops::cuda_kernels() == ops::CudaKernels::kOn : !device.is_cpu();
  return is_allowed && plan.ranks.alone() && plan.classifier.model->head->has_unchanging_step &&
         nn::is_built_in_rule(options.routing) && 4 * step_bytes(plan).total() < devices::available_memory(device);
}

}  // namespace

Stepper::Stepper(Plan& plan, const config::Options& options, at::Device device)
    : plan_(plan),
      device_(device),
      options_(options),
      random_(options.seed),
      augment_(augmentation(options, plan.classifier.preprocessing)),
      optimizer_(initialise(plan, options.seed, device), options.weight_decay),
      can_replay_(can_replay(plan, options, device)),
      replay_(device),
      batches_([this](int64_t step) { return load(step); }) {}

double Stepper::lr(int64_t step, int64_t steps) const {
  const int64_t first = options_.unfreeze > 0 ? std::min(options_.head_steps, steps) : 0;
  if (step < first) return options_.lr * schedule(step, first, options_.warmup);
  // The blocks' moments start from nothing beside a trained head, and full steps at once would undo what it has learnt.
  constexpr double kUnfreezingWarmup = 0.3;
  return options_.lr *
         schedule(step - first, steps - first, std::max(options_.warmup, first > 0 ? kUnfreezingWarmup : 0));
}

data::Batch Stepper::load(int64_t step) {
  if (keeps_features(plan_, options_, step) && !plan_.classifier.model->head->losses_need_images())
    return plan_.training.labels_of(rows_of(step));
  return plan_.training.load(rows_of(step), plan_.classifier.preprocessing);
}

int64_t Stepper::images_in(int64_t step) const {
  return std::min(plan_.batch_size, plan_.training.size() - step % plan_.steps_per_epoch() * plan_.batch_size);
}

// A rank that is left without an image takes one all the same, which then weighs nothing.
std::span<const int64_t> Stepper::rows_of(int64_t step) {
  const int64_t epoch = step / plan_.steps_per_epoch();
  if (std::exchange(ordered_epoch_, epoch) != epoch)
    order_ = plan_.training.epoch_order(options_.balance, random_["order"][epoch]);
  const auto all = std::span(order_).subspan(step % plan_.steps_per_epoch() * plan_.batch_size, images_in(step));
  const auto own = plan_.ranks.shard_of(all);
  return own.empty() ? all.first(1) : own;
}

// Batch norm's stored statistics are averaged too, so that the ranks' models stay one.
void Stepper::combine_ranks(double fraction) const {
  std::vector<at::Tensor> parts;
  for (const nn::Parameter& parameter : plan_.classifier.model->parameters.all()) {
    if (parameter.value.grad().defined()) parts.push_back(parameter.value.grad());
    if (parameter.is_statistic && !plan_.transfer.frozen.contains(parameter.name))
      parts.push_back(parameter.value.mul_(fraction));
  }
  plan_.ranks.sum(parts);
}

void Stepper::take(int64_t step, int64_t steps) {
  const Stopwatch loading;
  data::Batch batch = batches_.take(step, steps, device_);
  batch.labels = plan_.classifier.task->targets(batch.labels, {});
  const bool is_kept = keeps_features(plan_, options_, step);
  const Random views = random_["view"][step];
  if (!is_kept) {
    batch.images = augment_(batch.images, batch.rows, random_["augment"][step],
                            {random_["turns"], step / plan_.steps_per_epoch()});
  }
  const at::Tensor decoys =
      options_.decoys > 0 ? data::make_decoys(batch, options_.decoys, random_["decoys"][step]) : at::Tensor();
  const at::Tensor features = !is_kept ? at::Tensor()
                              : plan_.cross_folds
                                  ? plan_.kept_features.local_of(*plan_.partition.train.split, batch.rows, views)
                                  : plan_.kept_features.of(*plan_.partition.train.split, batch.rows, &views);
  optimizer_.set_step(step, steps, lr(step, steps));
  times_.data += loading.seconds();

  const auto work = [&](const devices::Replay::Inputs& x) {
    return learn({x[0], x[1], batch.rows}, x[2], x[3], step, steps);
  };
  const devices::Replay::Inputs inputs{batch.images, batch.labels, decoys, features};
  if (unsynchronised_.empty()) first_unsynchronised_ = step;
  unsynchronised_.push_back(can_replay_ && images_in(step) == plan_.batch_size ? replay_(inputs, work) : work(inputs));
}

at::Tensor Stepper::learn(const data::Batch& batch, const at::Tensor& decoys, const at::Tensor& kept_features,
                          int64_t step, int64_t steps) {
  Stopwatch part;
  const auto lap = [&](double& total) { total += std::exchange(part, {}).seconds(); };
  const int64_t own_images = plan_.ranks.count_of(images_in(step));
  const double fraction = static_cast<double>(own_images) / static_cast<double>(images_in(step));
  const Random noise = random_["noise"][step];
  std::vector<Random> draws;
  draws.reserve(batch.rows.size());
  for (const int64_t row : batch.rows) draws.push_back(noise[row]);

  const models::Model& model = *plan_.classifier.model;
  at::Tensor loss = at::zeros({}, batch.images.options());
  at::Tensor sums;
  {
    const devices::Autocast autocast(device_, options_.precision == config::Precision::kBf16);
    models::Output output =
        model.from_features(kept_features.defined() ? kept_features : model.features(batch.images, nn::Mode::kTrain),
                            nn::Mode::kTrain, draws);
    if (model.head->compares_views)
      output.view_features = model.view_features(batch.images, nn::Mode::kTrain, draws, augment_.flip);
    terms_ = model.losses(output, batch.images, batch.labels, static_cast<double>(step) / static_cast<double>(steps));
    if (decoys.defined()) terms_.push_back(decoy_loss(output.scores, decoys));
    sums = eval::Tally::sums_of(*plan_.classifier.task, output.scores, batch.labels, terms_) * (own_images > 0 ? 1 : 0);
    for (models::LossTerm& term : terms_) loss = loss + std::exchange(term.value, {});
  }
  lap(times_.forward);

  if (loss.requires_grad()) (fraction * loss).backward();
  if (!plan_.ranks.alone()) combine_ranks(fraction);
  lap(times_.backward);

  optimizer_.update(options_.precision == config::Precision::kBf16);
  lap(times_.optimiser);
  return sums;
}

bool Stepper::should_synchronise() const {
  constexpr size_t kMostQueuedSteps = 32;
  return device_.is_cpu() || unsynchronised_.size() >= kMostQueuedSteps;
}

bool Stepper::synchronise(eval::Tally& tally, bool wants_to_stop) {
  if (unsynchronised_.empty()) return wants_to_stop;
  const at::Tensor sums = at::stack(std::exchange(unsynchronised_, {})).cpu();
  const at::Tensor stops = sums.new_full({1}, wants_to_stop ? 1 : 0);
  plan_.ranks.sum({sums, stops});
  for (int64_t row = 0; row < sums.size(0); ++row) {
    tally.add(sums[row], terms_);
    if (!std::isfinite(tally.loss())) throw_diverged("the loss is", first_unsynchronised_ + row + 1);
  }
  return stops.item<double>() > 0;
}

nn::NamedTensors Stepper::state() const {
  nn::NamedTensors state = plan_.classifier.model->parameters.tensors();
  state.insert(optimizer_.state().begin(), optimizer_.state().end());
  return state;
}

void throw_diverged(std::string_view what, int64_t step) {
  throw Error("{} not finite at step {}; no checkpoint was overwritten. Try a lower --lr", what, step);
}

}  // namespace flashcaps::train
