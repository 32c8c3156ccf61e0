#include "train/plan.h"

#include <set>

#include "base/errors.h"
#include "base/machine.h"

namespace flashcaps::train {
namespace {

constexpr int64_t kLargestKeptSide = 64;

data::SplitRule split_rule(const data::Dataset& dataset, const Settings& settings) {
  data::SplitRule rule{settings.integer("split_seed"), settings.number("val_fraction"),
                       settings.number("test_fraction"), settings.has("limit") ? settings.integer("limit") : 0};
  if (dataset.splits.size() == 1) return rule;
  if (dataset.splits.contains("val")) rule.val_fraction = 0;
  if (dataset.splits.contains("test") && std::exchange(rule.test_fraction, 0) > 0) {
    warn("the data has a test split of its own, so test_fraction holds nothing out");
  }
  return rule;
}

data::Preprocessing choose_input(const data::Split& split, const models::Family& family, const Settings& settings) {
  ImageSize size{split.pixels.size(1), split.pixels.size(2)};
  const auto too_small = [&] { return std::min(size.height, size.width) < family.smallest_side; };
  if (settings.has("image_size")) {
    size = parse_image_size(settings.text("image_size"));
    if (too_small()) throw UsageError("{} needs an image_size of at least {}", family.name, family.smallest_side);
  } else if (too_small() || std::max(size.height, size.width) > kLargestKeptSide) {
    size = {family.default_side, family.default_side};
  }
  return {split.pixels.size(3), size.height, size.width, settings.text("resize")};
}

void require_room(const Classifier& classifier, int64_t batch_size) {
  // Weights, gradients, two moments, the best weights so far, and a copy while saving.
  constexpr double kCopies = 6;
  const double weights = kCopies * sizeof(float) * classifier.model->parameters.count();
  const double batch = sizeof(float) * classifier.model->floats_per_image() * static_cast<double>(batch_size);
  if (weights + batch <= memory_limit()) return;
  throw Error("training this {} needs about {} of memory, and there is {}; lower {}", classifier.family->name,
              format_bytes(weights + batch), format_bytes(memory_limit()),
              weights < memory_limit() / 2 ? "--batch-size or --image-size"
                                           : "--image-size, or --set " + classifier.family->size_settings);
}

}  // namespace

Plan make_plan(const data::Dataset& dataset, const Settings& settings) {
  const data::Split* source = dataset.training_split();
  if (source == nullptr) throw Error("the data has no train split");
  const data::SplitRule rule = split_rule(dataset, settings);
  data::Division division = data::divide(*source, rule);
  if (dataset.splits.size() > 1 && dataset.splits.contains("val") && settings.number("val_fraction") > 0) {
    division.val = data::Subset::whole(dataset.splits.at("val"));
  }
  if (std::set(source->labels.begin(), source->labels.end()).size() < 2) {
    throw Error("the training images all have one class; a classifier needs two or more");
  }

  const models::Family& family = models::family_named(settings.text("model"));
  Classifier classifier(family, settings.values(), dataset.classes, choose_input(*source, family, settings));
  classifier.provenance = {source->fingerprint(), rule};
  const int64_t batch_size = std::min(settings.integer("batch_size"), division.train.size());
  require_room(classifier, batch_size);
  return {std::move(division), std::move(classifier), batch_size};
}

}  // namespace flashcaps::train
