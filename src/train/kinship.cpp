#include "train/kinship.h"

#include "base/statistics.h"
#include "data/labels.h"
#include "eval/evaluate.h"

namespace flashcaps::train {
namespace {

// What the model makes of a sample of these images; nothing if it cannot take them.
tasks::Outcomes try_on(const store::Classifier& model, const data::Subset& images, int64_t sample_size) {
  const data::Subset few = data::stratified_sample(images, sample_size, 0).where([&](const data::Sample& sample) {
    return model.preprocessing.takes_channels(sample.facts().channels);
  });
  return eval::evaluate(model, few, {16, at::kCPU}).outcomes();
}

bool are_numbers(const std::vector<std::string>& names) {
  return std::ranges::all_of(
      names, [](const std::string& name) { return name.find_first_not_of("0123456789+-.") == std::string::npos; });
}

// Digits and garments are both numbered 0 to 9, so numbers alone do not make classes the same. Shared images do, and so
// does a model that tells the classes apart far better than chance would.
bool has_same_classes(const store::Classifier& model, const tasks::Task& task, const data::Subset& labelled,
                      bool shares_images) {
  constexpr int64_t kSampleSize = 48;
  constexpr double kLeastAuc = 0.7;
  if (model.classes() != task.classes) return false;
  if (shares_images || !are_numbers(task.classes)) return true;
  if (labelled.size() == 0 || &model.task->kind != &task.kind) return false;
  return tasks::measure(try_on(model, labelled, kSampleSize), false).auc > kLeastAuc;
}

// The share of a model's squared error that its own probabilities did not expect, less what chance could explain. It is
// 0 on images like those that it knows, and near 1 on images of a new kind.
double unexpected_error(const tasks::Outcomes& outcomes) {
  std::vector<double> errors(outcomes.size()), excesses(outcomes.size());
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    for (int64_t label = 0; label < outcomes.classes; ++label) {
      const double probability = outcomes.probability(image, label);
      const double error = std::pow(probability - (outcomes.has(image, label) ? 1 : 0), 2);
      errors[image] += error;
      excesses[image] += error - probability * (1 - probability);
    }
  }
  const double chance = 3 * deviation_of(excesses).value_or(INFINITY) / std::sqrt(static_cast<double>(outcomes.size()));
  return std::max(0.0, (mean_of(excesses).value_or(0) - chance) / (mean_of(errors).value_or(0) + 1e-9));
}

}  // namespace

Kinship kinship_of(const store::Weights& weights, const store::Classifier& classifier, const data::Subset& labelled,
                   bool shares_images) {
  constexpr int64_t kSampleSize = 256;
  if (!weights.model) return {};
  if (classifier.task->kind.is_measured || weights.model->task->kind.is_measured) {
    const bool is_alike =
        &weights.model->task->kind == &classifier.task->kind && weights.model->classes() == classifier.classes();
    return is_alike ? Kinship{true, 1} : Kinship();
  }
  if (!has_same_classes(*weights.model, *classifier.task, labelled, shares_images)) {
    const std::vector<int64_t> positions = data::match_labels(weights.model->classes(), classifier.classes());
    const bool has_grown = positions.size() < classifier.classes().size() && std::ranges::count(positions, -1) == 0 &&
                           (shares_images || !are_numbers(classifier.classes()));
    return {.joined_classes = has_grown ? positions : std::vector<int64_t>()};
  }
  if (labelled.size() == 0) return {true};
  // At the full rate, a few new images would undo what many have taught.
  const double share = static_cast<double>(labelled.size()) / static_cast<double>(classifier.provenance.count_learnt());
  const double pace = std::pow(share, 1.5);
  if (weights.is_pretrained || share == 1 || &weights.model->task->kind != &classifier.task->kind) return {true, pace};
  // But if they are of a kind that the model gets wrong, there is more to learn than to lose.
  return {true, std::max(pace, unexpected_error(try_on(*weights.model, labelled, kSampleSize)))};
}

}  // namespace flashcaps::train
