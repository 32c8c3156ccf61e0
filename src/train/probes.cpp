#include "train/probes.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/progress.h"
#include "data/batches.h"
#include "data/warp.h"

namespace flashcaps::train {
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
constexpr double kLeastShare = 0.1;
constexpr int64_t kMassImages = 500;

int64_t count_images(const Probe& probe) {
  int64_t count = 0;
  for (const data::Subset& subset : probe.subsets) count += subset.size();
  return count;
}

at::Tensor model_labels(const Probe& probe, const data::Batch& batch) {
  return at::tensor(probe.class_map).to(probe.device).index_select(0, batch.labels.to(probe.device));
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
  Json to_json() const { return {{"accuracy", hits_ / pairs_}, {"labels_found", labels_ / (2 * pairs_)}}; }

 private:
  double pairs_ = 0;
  double hits_ = 0;
  double labels_ = 0;
};

}  // namespace

Json score_pairs(const Probe& probe) {
  if (probe.classifier.classes.size() < 3)
    throw Error("--pairs needs a model of three or more classes; with two, every answer is right");
  const at::NoGradGuard no_grad;
  const models::Model& model = *probe.classifier.model;
  const data::Preprocessing& input = probe.classifier.preprocessing;
  PairTally windows;
  PairTally whole_map;
  Progress progress("pair", 0, count_images(probe));
  int64_t count = 0;
  for (const data::Subset& subset : probe.subsets) {
    const std::vector<int64_t> lower_rows = partners(subset);
    std::span<const int64_t> unused = lower_rows;
    data::for_each_batch(subset, probe.batch_size, input, probe.device, [&](const data::Batch& upper) {
      const data::Batch lower = data::load_batch(*subset.split, unused.first(upper.rows.size()), input);
      unused = unused.subspan(upper.rows.size());
      const at::Tensor labels = at::stack({model_labels(probe, upper), model_labels(probe, lower)}, 1);
      const at::Tensor features =
          model.features(at::cat({upper.images, lower.images.to(probe.device)}, 2), nn::Mode::kPredict);
      windows.add(model.best_window_scores(features), labels);
      whole_map.add(model.from_features(features, nn::Mode::kPredict).scores, labels);
      progress.advance(count += labels.size(0), "");
    });
  }
  Json result{{"count", count}};
  result.update(windows.to_json());
  result["whole_map"] = whole_map.to_json();
  return result;
}

Json score_robustness(const Probe& probe) {
  const at::NoGradGuard no_grad;
  std::map<std::pair<Warp, double>, double> correct;
  Progress progress("warping image", 0, count_images(probe));
  int64_t count = 0;
  for (const data::Subset& subset : probe.subsets) {
    data::for_each_batch(
        subset, probe.batch_size, probe.classifier.preprocessing, probe.device, [&](const data::Batch& batch) {
          const at::Tensor labels = model_labels(probe, batch);
          for (const auto& [name, warp, strengths] : warp_series()) {
            for (const double strength : strengths) {
              const at::Tensor images = data::warped(batch.images, batch.rows, warp, strength, Random(0)[name]);
              const at::Tensor scores = probe.classifier.model->forward(images).scores;
              correct[{warp, strength}] += (scores.argmax(1) == labels).sum().item<double>();
            }
          }
          progress.advance(count += labels.size(0), "");
        });
  }
  Json result = Json::object();
  for (const auto& [name, warp, strengths] : warp_series()) {
    for (const double strength : strengths)
      result[name].push_back(
          {{"strength", strength}, {"accuracy", correct[{warp, strength}] / static_cast<double>(count)}});
  }
  return result;
}

Json count_carrying_parents(const Probe& probe) {
  const at::NoGradGuard no_grad;
  const data::Preprocessing& input = probe.classifier.preprocessing;
  const at::Tensor blank = at::zeros({1, input.channels, input.height, input.width}, probe.device);
  if (probe.classifier.model->mass(blank).empty()) return Json::array();
  std::vector<std::pair<std::string, std::vector<at::Tensor>>> carrying;  // Each [windows,parents].
  const data::Subset& largest = *std::ranges::max_element(probe.subsets, {}, &data::Subset::size);
  data::for_each_batch(data::sample(largest, kMassImages, 0), probe.batch_size, input, probe.device,
                       [&](const data::Batch& batch) {
                         const auto layers = probe.classifier.model->mass(batch.images);
                         carrying.resize(layers.size());
                         for (size_t index = 0; const auto& [name, mass] : layers) {
                           carrying[index].first = name;
                           carrying[index++].second.push_back(mass > kLeastShare * mass.mean(1, true));
                         }
                       });
  Json result = Json::array();
  for (const auto& [name, batches] : carrying) {
    const at::Tensor all = at::cat(batches);
    result.push_back({{"layer", name},
                      {"parents", all.size(1)},
                      {"mean_carrying", all.sum(1).mean(at::kDouble).item<double>()},
                      {"ever_carrying", all.any(0).sum().item<int64_t>()}});
  }
  return result;
}

}  // namespace flashcaps::train
