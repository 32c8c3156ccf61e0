#include "train/stepper.h"

#include <ATen/ATen.h>

#include "base/clock.h"
#include "base/errors.h"
#include "data/decoys.h"
#include "train/compute.h"

namespace flashcaps::train {
namespace {

data::Augmentation augmentation(const Settings& settings, const data::Preprocessing& input) {
  if (settings.text("augment") == "none") return {};
  const double pixels = settings.number("shift") * static_cast<double>(std::min(input.height, input.width));
  return {pixels > 0 ? std::max<int64_t>(1, std::llround(pixels)) : 0, settings.text("augment") == "flip"};
}

// Least where all scores are zero or, if they sum to one, equal.
models::LossTerm decoy_loss(const at::Tensor& scores, const at::Tensor& decoys) {
  constexpr double kWeight = 3;
  return {"decoys", kWeight * (scores.square().sum(1) * decoys).mean()};
}

}  // namespace

Stepper::Stepper(Plan& plan, const Settings& settings, at::Device device)
    : plan_(plan),
      device_(device),
      random_(settings.integer("seed")),
      peak_rate_(settings.number("lr")),
      warmup_(settings.number("warmup")),
      bf16_(settings.text("precision") == "bf16"),
      balanced_(settings.on("balance")),
      augment_(augmentation(settings, plan.classifier.preprocessing)),
      decoy_share_(settings.number("decoys")),
      optimizer_(initialise(plan, settings.integer("seed"), device), settings.number("weight_decay")),
      batches_([this](int64_t step) { return plan_.training.load(rows_of(step), plan_.classifier.preprocessing); }) {}

std::span<const int64_t> Stepper::rows_of(int64_t step) {
  const int64_t epoch = step / plan_.steps_per_epoch();
  if (std::exchange(ordered_epoch_, epoch) != epoch)
    order_ = plan_.training.epoch_order(balanced_, random_["order"][epoch]);
  const int64_t first = step % plan_.steps_per_epoch() * plan_.batch_size;
  return std::span(order_).subspan(first, std::min(plan_.batch_size, std::ssize(order_) - first));
}

void Stepper::take(int64_t step, int64_t steps, Tally& tally) {
  Stopwatch part;
  const auto lap = [&](double& total) { total += std::exchange(part, {}).seconds(); };

  data::Batch batch = batches_.take(step, steps, device_);
  batch.images = augment_(batch.images, batch.rows, random_["augment"][step]);
  const at::Tensor decoys =
      decoy_share_ > 0 ? data::make_decoys(batch, decoy_share_, random_["decoys"][step]) : at::Tensor();
  const at::Tensor& images = batch.images;
  std::vector<Random> draws;
  draws.reserve(batch.rows.size());
  for (const int64_t row : batch.rows) draws.push_back(random_["noise"][step][row]);
  lap(times_.data);

  const models::Model& model = *plan_.classifier.model;
  at::Tensor loss = at::zeros({}, images.options());
  {
    const Autocast autocast(device_, bf16_);
    const models::Output output =
        model.in_training(plan_.kept_features.empty() ? model.features(images, nn::Mode::kTrain)
                                                      : plan_.kept_features.of(*plan_.division.train.split, batch),
                          draws);
    auto terms = model.losses(output, images, batch.labels, static_cast<double>(step) / static_cast<double>(steps));
    if (decoys.defined()) terms.push_back(decoy_loss(output.scores, decoys));
    for (const models::LossTerm& term : terms) loss = loss + term.value;
    if (!std::isfinite(loss.item<double>())) throw_diverged("the loss is", step + 1);
    tally.add(output.scores, batch.labels, terms);
  }
  lap(times_.forward);

  loss.backward();
  lap(times_.backward);

  optimizer_.update(step, rate(step, steps));
  lap(times_.optimiser);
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
