#include "report/measured.h"

#include <ATen/ATen.h>

#include "report/pictures.h"

namespace flashcaps::report {

Json describe_measurement(const eval::Measurement& measurement, const tasks::Figures& figures) {
  Json found{
      {"count", figures.count}, {"figures", Json::array()}, {"outputs", Json::array()}, {"own_charts", Json::array()}};
  for (const tasks::Figures::Figure& figure : figures.all) {
    const Json shown{{"name", figure.title()}, {"value", figure.value_text()}, {"interval", figure.interval_text()}};
    Json& outputs = found["outputs"];
    if (!figure.of.empty() && (outputs.empty() || outputs.back()["name"] != figure.of))
      outputs.push_back({{"name", figure.of}});
    if (figure.value || !figure.of.empty()) (figure.of.empty() ? found : outputs.back())["figures"].push_back(shown);
  }
  measurement.task->measured()->add_charts(found["own_charts"], at::stack(measurement.tallies));
  return found;
}

Json draw_galleries(const Examined& subject, const eval::Measurement& measurement) {
  constexpr int64_t kBest = 4, kWorst = 8, kSide = 256;
  const at::NoGradGuard no_grad;
  const store::Classifier& classifier = subject.classifier;
  const tasks::MeasuredTask& task = *classifier.task->measured();
  const at::Tensor order = task.badness(at::stack(measurement.tallies)).argsort(true, 0);
  const int64_t best = std::min(kBest, order.size(0) / 2), worst = std::min(kWorst, order.size(0) - best);
  const auto [best_title, worst_title, text] = task.gallery_texts();
  Json galleries = Json::array();
  for (const auto& [title, chosen] :
       {std::pair{worst_title, order.flip(0).slice(0, 0, worst)}, {best_title, order.slice(0, 0, best)}}) {
    Json images = Json::array();
    for (const int64_t at : std::span(chosen.const_data_ptr<int64_t>(), chosen.size(0))) {
      const data::Split& split = *subject.images.split;
      const data::Batch batch =
          data::load_batch(split, std::span(subject.images.rows).subspan(at, 1), classifier.preprocessing);
      const at::Tensor features = eval::features_of(
          classifier, split, {batch.images.to(subject.options.device), {}, batch.rows}, subject.options);
      Json pictures{photograph(batch.images[0], kSide)};
      for (const at::Tensor& drawn : task.pictures(batch.images[0], classifier.judge(features).readings().cpu()[0],
                                                   *split.targets, split.samples[batch.rows[0]]))
        pictures.push_back(photograph(drawn, kSide));
      images.push_back({{"path", measurement.rows[at][0].second},
                        {"truth", measurement.rows[at][1].second},
                        {"answer", measurement.summaries[at]},
                        {"pictures", pictures}});
    }
    if (!images.empty()) galleries.push_back({{"title", title}, {"images", images}});
  }
  return {{"galleries", galleries}, {"gallery_text", text}};
}

}  // namespace flashcaps::report
