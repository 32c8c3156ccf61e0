#include "eval/stress_tests.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/progress.h"
#include "data/batches.h"
#include "data/warp.h"

namespace flashcaps::eval {
namespace {

using data::Warp;

struct WarpSeries {
  const char* name;
  Warp warp;
  std::vector<double> strengths;
};

const std::vector<WarpSeries>& warp_series() {
  static const std::vector<WarpSeries> all{{"rotate", Warp::kRotate, {10, 20, 30, 45, 60}},
                                           {"shift", Warp::kShift, {0.05, 0.1, 0.15, 0.2, 0.3}},
                                           {"scale", Warp::kScale, {0.6, 0.8, 0.9, 1.2, 1.5}},
                                           {"shear", Warp::kShear, {10, 20, 30, 40, 50}}};
  return all;
}

// A parent carries mass where it has more than this much of an equal share.
constexpr double kLeastFraction = 0.1;
constexpr int64_t kMassImages = 500;

at::Tensor model_labels(const Subject& subject, const data::Batch& batch) {
  return at::tensor(subject.class_map).to(subject.device).index_select(0, batch.labels.to(subject.device));
}

// For each row, one of another class, all such rows being equally likely.
std::vector<int64_t> partners(const data::Subset& subset) {
  const auto label_of = [&](int64_t row) { return subset.split->samples[row].label; };
  std::vector<int64_t> by_class = subset.rows;
  std::ranges::stable_sort(by_class, {}, label_of);
  std::vector<int64_t> chosen;
  for (const int64_t row : subset.rows) {
    const auto own = std::ranges::equal_range(by_class, label_of(row), {}, label_of);
    if (std::ssize(own) == subset.size()) throw Error("--pairs needs images of two or more classes in each split");
    const int64_t drawn = Random(0)["pairs"][row].below(subset.size() - std::ssize(own));
    chosen.push_back(by_class[drawn < own.begin() - by_class.begin() ? drawn : drawn + std::ssize(own)]);
  }
  return chosen;
}

class PairTally {
 public:
  // scores [B,classes], labels [B,2]
  void add(const at::Tensor& scores, const at::Tensor& labels) {
    const at::Tensor best = std::get<1>(scores.topk(2, 1));
    const at::Tensor found = (best.unsqueeze(2) == labels.unsqueeze(1)).sum({1, 2});
    pairs_ += static_cast<double>(found.size(0));
    hits_ += (found == 2).sum().item<double>();
    labels_ += found.sum().item<double>();
  }
  PairHits hits() const { return {hits_ / pairs_, labels_ / (2 * pairs_)}; }

 private:
  double pairs_ = 0;
  double hits_ = 0;
  double labels_ = 0;
};

}  // namespace

PairScores score_pairs(const Subject& subject) {
  if (subject.classifier.classes().size() < 3)
    throw Error("--pairs needs a model of three or more classes; with two, every answer is right");
  const at::NoGradGuard no_grad;
  const models::Model& model = *subject.classifier.model;
  const data::Preprocessing& input = subject.classifier.preprocessing;
  PairTally windows;
  PairTally halves;
  PairTally whole_map;
  Progress progress("pair", 0, data::size_of(subject.subsets));
  int64_t count = 0;
  for (const data::Subset& subset : subject.subsets) {
    const std::vector<int64_t> lower_rows = partners(subset);
    std::span<const int64_t> unused = lower_rows;
    data::for_each_batch(subset, subject.batch_size, input, subject.device, [&](const data::Batch& upper) {
      const data::Batch lower = data::load_batch(*subset.split, unused.first(upper.rows.size()), input);
      unused = unused.subspan(upper.rows.size());
      const at::Tensor labels = at::stack({model_labels(subject, upper), model_labels(subject, lower)}, 1);
      const at::Tensor features =
          model.features(at::cat({upper.images, lower.images.to(subject.device)}, 2), nn::Mode::kPredict);
      std::vector<at::Tensor> scores;
      for (const at::Tensor& window : model.windows_of(features))
        scores.push_back(subject.classifier.judge(window).output.scores);
      windows.add(at::stack(scores).amax(0), labels);
      halves.add(at::maximum(scores.front(), scores.back()), labels);
      whole_map.add(model.from_features(features, nn::Mode::kPredict).scores, labels);
      progress.advance(count += labels.size(0), "");
    });
  }
  return {windows.hits(), count, halves.hits(), whole_map.hits()};
}

std::vector<WarpScore> score_robustness(const Subject& subject) {
  const at::NoGradGuard no_grad;
  std::map<std::pair<Warp, double>, double> correct;
  Progress progress("warping image", 0, data::size_of(subject.subsets));
  int64_t count = 0;
  for (const data::Subset& subset : subject.subsets) {
    data::for_each_batch(
        subset, subject.batch_size, subject.classifier.preprocessing, subject.device, [&](const data::Batch& batch) {
          const at::Tensor labels = model_labels(subject, batch);
          for (const auto& [name, warp, strengths] : warp_series()) {
            for (const double strength : strengths) {
              const at::Tensor images = data::warped(batch.images, batch.rows, warp, strength, Random(0)[name]);
              const at::Tensor features = subject.classifier.model->features(images, nn::Mode::kPredict);
              correct[{warp, strength}] +=
                  (subject.classifier.judge(features).predicted == labels).sum().item<double>();
            }
          }
          progress.advance(count += labels.size(0), "");
        });
  }
  std::vector<WarpScore> result;
  for (const auto& [name, warp, strengths] : warp_series()) {
    for (const double strength : strengths)
      result.push_back({name, strength, correct[{warp, strength}] / static_cast<double>(count)});
  }
  return result;
}

std::vector<CarryingParents> count_carrying_parents(const Subject& subject) {
  const at::NoGradGuard no_grad;
  const data::Preprocessing& input = subject.classifier.preprocessing;
  if (!subject.classifier.preset->takes(config::Key::hidden_types)) return {};
  std::vector<std::pair<std::string, std::vector<at::Tensor>>> carrying;  // Each [windows,parents].
  const data::Subset& largest = *std::ranges::max_element(subject.subsets, {}, &data::Subset::size);
  data::for_each_batch(data::sample(largest, kMassImages, 0), subject.batch_size, input, subject.device,
                       [&](const data::Batch& batch) {
                         const auto layers = subject.classifier.model->mass(batch.images);
                         carrying.resize(layers.size());
                         for (size_t index = 0; const auto& [name, mass] : layers) {
                           carrying[index].first = name;
                           carrying[index++].second.push_back(mass > kLeastFraction * mass.mean(1, true));
                         }
                       });
  std::vector<CarryingParents> result;
  for (const auto& [name, batches] : carrying) {
    const at::Tensor all = at::cat(batches);
    result.push_back(
        {name, all.size(1), all.sum(1).mean(at::kDouble).item<double>(), all.any(0).sum().item<int64_t>()});
  }
  return result;
}

}  // namespace flashcaps::eval
