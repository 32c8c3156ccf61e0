#include "report/findings.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/progress.h"
#include "data/batches.h"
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
    subject_.images.rows = Random(0).shuffled(subject.images.rows);  // So that the first ones are a sample.
    const search::Embedder embedder(subject.classifier, {}, subject.batch_size, subject.device);
    std::vector<at::Tensor> scores;
    std::vector<at::Tensor> rankings;
    std::vector<at::Tensor> vectors;
    int64_t done = 0;
    Progress progress("report image", 0, count(), 3);
    data::for_each_batch(subject_.images, subject.batch_size, subject.classifier.preprocessing, subject.device,
                         [&](const data::Batch& batch) {
                           const store::Verdict verdict = subject.classifier.judge(
                               subject.classifier.model->features(batch.images, nn::Mode::kPredict));
                           const models::Output& output = verdict.output;
                           rankings.push_back(verdict.ranking().cpu());
                           scores.push_back(output.scores.cpu());
                           if (done < kMostSearched) vectors.push_back(embedder.vectors_of(output));
                           progress.advance(done += batch.images.size(0));
                         });
    scores_ = at::cat(scores);
    ranking_ = at::cat(rankings);
    vectors_ = at::cat(vectors).slice(0, 0, kMostSearched);
    predicted_ = scores_.argmax(1);
  }

  Json findings() const {
    Json found{{"count", count()}, {"searched", vectors_.size(0)}};
    const std::vector<int64_t> chosen = one_of_each_class();
    add_examples(chosen, found);
    found["neighbors"] = Json::array();
    for (const int64_t at : chosen) {
      if (count() > 1) found["neighbors"].push_back({{"query", describe(at)}, {"nearest", neighbors_of(at)}});
    }
    if (!labelled()) return found;
    std::vector<int64_t> labels(count());
    for (int64_t at = 0; at < count(); ++at) labels[at] = label(at);
    const tasks::Metrics metrics =
        tasks::measure({ranking_.const_data_ptr<float>(), static_cast<size_t>(ranking_.numel())}, labels,
                       data::groups_of({subject_.images}));
    found["scores"] = metrics.to_json(classes());
    found["scores"].erase("confusion_matrix");
    found["confusion"] = describe_confusion(metrics, classes());
    found["mistakes"] = mistakes();
    return found;
  }

 private:
  int64_t count() const { return subject_.images.size(); }
  const std::vector<std::string>& classes() const { return subject_.classifier.classes(); }
  bool labelled() const { return subject_.classifier.task->is_supervised(); }
  const data::Sample& sample(int64_t at) const { return subject_.images.split->samples[subject_.images.rows[at]]; }
  int64_t label(int64_t at) const { return subject_.class_map[sample(at).label]; }
  int64_t predicted(int64_t at) const { return predicted_.const_data_ptr<int64_t>()[at]; }
  at::Tensor image(int64_t at) const {
    return subject_.classifier.preprocessing(subject_.images.split->picture(subject_.images.rows[at]));
  }

  Json describe(int64_t at) const {
    return {{"picture", picture(image(at))},
            {"path", subject_.dataset.name_of(sample(at))},
            {"label", sample(at).label < 0 ? "" : subject_.dataset.classes[sample(at).label]},
            {"predicted", subject_.classifier.task->output_name(predicted(at))},
            {"score", scores_[at][predicted(at)].item<double>()}};
  }

  // The classes take turns, and nothing depends on how well the model does.
  std::vector<int64_t> one_of_each_class() const {
    std::map<int32_t, int64_t> seen;
    std::vector<std::pair<int64_t, int64_t>> turns;
    turns.reserve(vectors_.size(0));
    for (int64_t at = 0; at < vectors_.size(0); ++at) turns.emplace_back(seen[sample(at).label]++, at);
    std::ranges::sort(turns);
    std::vector<int64_t> chosen(std::min(kExamples, std::ssize(turns)));
    for (size_t at = 0; at < chosen.size(); ++at) chosen[at] = turns[at].second;
    return chosen;
  }

  void add_examples(const std::vector<int64_t>& chosen, Json& found) const {
    std::vector<at::Tensor> images(chosen.size());
    std::ranges::transform(chosen, images.begin(), [&](int64_t at) { return image(at); });
    const models::Model& model = *subject_.classifier.model;
    const at::Tensor features = model.features(at::stack(images).to(subject_.device), nn::Mode::kPredict);
    const models::Output output = model.from_features(features, nn::Mode::kInspect);
    const nn::NamedTensors& shown = output.intermediates;
    const at::Tensor evidence = eval::evidence_maps(model, features, output.scores.argmax(1));
    // A map of four cells or fewer says nothing of where a thing is.
    const auto has_places = [](const at::Tensor& maps) { return maps.size(-1) * maps.size(-2) > 4; };
    found["examples"] = Json::array();
    for (int64_t row = 0; row < std::ssize(chosen); ++row) {
      Json example = describe(chosen[row]);
      const auto add_map = [&](const char* name, const at::Tensor& map) {
        example[name] = {
            {"picture", overlay(images[row], map)},
            {"range", fmt::format("{:.2g} to {:.2g}", map.min().item<double>(), map.max().item<double>())}};
      };
      if (shown.contains("reconstruction")) example["reconstruction"] = picture(shown.at("reconstruction")[row]);
      if (shown.contains("coupling_map") && has_places(shown.at("coupling_map")))
        add_map("couplings", shown.at("coupling_map")[row][predicted(chosen[row])]);
      if (labelled() && has_places(evidence)) add_map("evidence", evidence[row]);
      if (!example.contains("reconstruction") && !example.contains("couplings") && !example.contains("evidence"))
        return;
      found["examples"].push_back(example);
    }
    if (!shown.contains("variations")) return;
    for (const at::Tensor& steps : shown.at("variations").unbind()) found["variations"].push_back(strip(steps));
  }

  Json neighbors_of(int64_t query) const {
    Json nearest = Json::array();
    for (const auto& [at, distance] : search::nearest(vectors_[query], vectors_, kNeighbors + 1)) {
      if (at != query && std::ssize(nearest) < kNeighbors) nearest.push_back(describe(at));
    }
    return nearest;
  }

  Json mistakes() const {
    const at::Tensor order = scores_.amax(1).argsort(true, 0, true);
    Json wrong = Json::array();
    for (const int64_t at : std::span(order.const_data_ptr<int64_t>(), count())) {
      if (predicted(at) != label(at) && std::ssize(wrong) < kMistakes) wrong.push_back(describe(at));
    }
    return wrong;
  }

  Examined subject_;
  at::Tensor scores_;     // [images,classes]
  at::Tensor ranking_;    // The same shape, as Verdict::ranking().
  at::Tensor predicted_;  // [images]
  at::Tensor vectors_;    // [searched,dims], of the first images
};

}  // namespace

Json examine(const Examined& subject) {
  const at::NoGradGuard no_grad;
  return Examination(subject).findings();
}

}  // namespace flashcaps::report
