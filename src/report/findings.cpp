#include "report/findings.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <numeric>

#include "eval/evidence.h"
#include "report/confusion.h"
#include "report/pictures.h"
#include "search/embedding.h"
#include "search/nearest.h"

namespace flashcaps::report {
namespace {

constexpr int64_t kExamples = 6;
constexpr int64_t kMistakes = 16;
constexpr int64_t kNeighbors = 6;
constexpr int64_t kMostSearched = 2000;

// Below, an image is known by its position in `subject.images`.
class Examination {
 public:
  explicit Examination(const Examined& subject) : subject_(subject) {
    const search::Embedder embedder(subject.classifier, {}, subject.options.batch_size, subject.options.device);
    std::vector<int64_t> positions(count());
    std::iota(positions.begin(), positions.end(), 0);
    searched_ = data::sample({nullptr, positions}, kMostSearched, 0).rows;
    std::vector<at::Tensor> best_scores, best_outputs, vectors;
    int64_t done = 0;
    subject_.options.on_verdict = [&](const store::Verdict& verdict) {
      const at::Tensor scores = verdict.output.scores.amax(1).cpu();
      best_scores.push_back(scores);
      best_outputs.push_back(subject.classifier.task->leading(verdict.output.scores, verdict.predicted).cpu());
      const at::Tensor all = embedder.vectors_of(verdict.output);
      for (int64_t row = 0; row < scores.size(0); ++row) {
        if (std::ranges::binary_search(searched_, done + row)) vectors.push_back(all[row].clone());
      }
      done += scores.size(0);
    };
    predictions_ = eval::Predictions::of(subject.classifier, subject.dataset, {subject.images}, subject_.options);
    scores_ = at::cat(best_scores);
    predicted_ = at::cat(best_outputs);
    vectors_ = at::stack(vectors);
  }

  Findings findings() && {
    Json found{{"count", count()}, {"searched", vectors_.size(0)}};
    const std::vector<int64_t> chosen = one_of_each_class();
    add_examples(chosen, found);
    if (subject_.classifier.preprocessing.takes_signals()) found["has_signals"] = true;
    found["neighbors"] = Json::array();
    for (const int64_t at : chosen) {
      if (count() > 1) found["neighbors"].push_back({{"query", describe(at)}, {"nearest", neighbors_of(at)}});
    }
    if (!labelled()) return {found};
    const tasks::Metrics metrics = tasks::measure(predictions_.outcomes);
    found.update(describe_predictions(predictions_, metrics));
    found["mistakes"] = mistakes();
    return {found, std::move(predictions_), metrics};
  }

 private:
  int64_t count() const { return subject_.images.size(); }
  bool labelled() const { return predictions_.outcomes.size() > 0; }
  const data::Sample& sample(int64_t at) const { return subject_.images.split->samples[subject_.images.rows[at]]; }
  int64_t predicted(int64_t at) const { return predicted_.const_data_ptr<int64_t>()[at]; }
  at::Tensor image(int64_t at) const {
    return subject_.classifier.preprocessing(subject_.images.split->picture(subject_.images.rows[at]));
  }

  Json describe(int64_t at) const {
    return {{"picture", picture(image(at))},
            {"path", subject_.dataset.name_of(sample(at))},
            {"label", subject_.dataset.label_text(sample(at))},
            {"predicted", labelled() ? tasks::label_text(predictions_.outcomes.predicted[at], predictions_.classes)
                                     : subject_.classifier.task->output_name(predicted(at))},
            {"score", scores_[at].item<double>()}};
  }

  // The classes take turns, and nothing depends on how well the model does.
  std::vector<int64_t> one_of_each_class() const {
    std::map<int32_t, int64_t> seen;
    std::vector<std::pair<int64_t, int64_t>> turns;
    const std::vector<int64_t> shuffled = Random(0).shuffled(searched_);
    turns.reserve(shuffled.size());
    for (int64_t at = 0; at < std::ssize(shuffled); ++at) turns.emplace_back(seen[sample(shuffled[at]).label]++, at);
    std::ranges::sort(turns);
    std::vector<int64_t> chosen(std::min(kExamples, std::ssize(turns)));
    for (size_t at = 0; at < chosen.size(); ++at) chosen[at] = shuffled[turns[at].second];
    return chosen;
  }

  void add_examples(const std::vector<int64_t>& chosen, Json& found) const {
    std::vector<at::Tensor> images(chosen.size());
    std::ranges::transform(chosen, images.begin(), [&](int64_t at) { return image(at); });
    const models::Model& model = *subject_.classifier.model;
    const at::Tensor features = model.features(at::stack(images).to(subject_.options.device), nn::Mode::kInspect);
    const models::Output output = model.from_features(features, nn::Mode::kInspect);
    const nn::NamedTensors& shown = output.intermediates;
    const at::Tensor answers = predicted_.index_select(0, at::tensor(chosen)).to(subject_.options.device);
    const at::Tensor evidence = eval::evidence_maps(subject_.classifier, features, answers);
    // A map of four cells or fewer says nothing of where a thing is.
    const auto has_places = [](const at::Tensor& maps) { return maps.size(-1) * maps.size(-2) > 4; };
    found["examples"] = Json::array();
    if (eval::maps_share_a_scale(subject_.classifier))
      found["legend"] = {{"picture", picture(legend(96))}, {"meaning", eval::kMeaningOfMaps}};
    for (int64_t row = 0; row < std::ssize(chosen); ++row) {
      Json example = describe(chosen[row]);
      const auto add_map = [&](const char* name, const at::Tensor& map, const std::string& drawn) {
        example[name] = {
            {"picture", drawn},
            {"range", fmt::format("{:.2g} to {:.2g}", map.min().item<double>(), map.max().item<double>())}};
      };
      if (shown.contains("reconstruction")) example["reconstruction"] = picture(shown.at("reconstruction")[row]);
      if (shown.contains("coupling_map") && has_places(shown.at("coupling_map"))) {
        const at::Tensor map = shown.at("coupling_map")[row][predicted(chosen[row])];
        add_map("couplings", map, overlay(images[row], map));
      }
      if (labelled() && has_places(evidence))
        add_map("evidence", evidence[row], picture(overlaid(images[row], evidence[row].clamp_max(1))));
      if (!example.contains("reconstruction") && !example.contains("couplings") && !example.contains("evidence"))
        return;
      found["examples"].push_back(example);
    }
    if (!shown.contains("variations")) return;
    for (const at::Tensor& steps : shown.at("variations").unbind()) found["variations"].push_back(strip(steps));
  }

  Json neighbors_of(int64_t query) const {
    Json nearest = Json::array();
    const at::Tensor own = vectors_[std::ranges::lower_bound(searched_, query) - searched_.begin()];
    for (const auto& [row, distance] : search::nearest(own, vectors_, kNeighbors + 1)) {
      if (searched_[row] != query && std::ssize(nearest) < kNeighbors) nearest.push_back(describe(searched_[row]));
    }
    return nearest;
  }

  Json mistakes() const {
    const at::Tensor order = scores_.argsort(true, 0, true);
    Json wrong = Json::array();
    for (const int64_t at : std::span(order.const_data_ptr<int64_t>(), count())) {
      if (predictions_.outcomes.predicted[at] != predictions_.outcomes.truth[at] && std::ssize(wrong) < kMistakes)
        wrong.push_back(describe(at));
    }
    return wrong;
  }

  Examined subject_;
  eval::Predictions predictions_;
  at::Tensor scores_;              // [images], each one's best
  at::Tensor predicted_;           // [images]; of several labels, the best
  std::vector<int64_t> searched_;  // A sample, in order.
  at::Tensor vectors_;             // [searched,dims]
};

}  // namespace

Json describe_curves(const eval::Predictions& predictions) {
  constexpr int64_t kMostCuts = 100;
  constexpr size_t kMostCurves = 48;
  std::vector<tasks::Curves> curves = tasks::curves_of(predictions.outcomes, predictions.classes, kMostCuts);
  const bool has_more = curves.size() > kMostCurves;
  curves.resize(std::min(curves.size(), kMostCurves));
  return {{"has_more_curves", has_more}, {"curves", curves}};
}

Json describe_predictions(const eval::Predictions& predictions, const tasks::Metrics& metrics) {
  constexpr int64_t kSuspects = 50;
  Json found{{"scores", metrics.to_json(predictions.classes)},
             {"suspects", predictions.likely_wrong_labels(kSuspects)}};
  found["scores"].erase("confusion_matrix");
  if (!metrics.confusion.empty()) found["confusion"] = describe_confusion(metrics, predictions.classes);
  found.update(describe_curves(predictions));
  return found;
}

Findings examine(const Examined& subject) {
  const at::NoGradGuard no_grad;
  return Examination(subject).findings();
}

}  // namespace flashcaps::report
