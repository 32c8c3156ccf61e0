#include "json.h"

#include <fmt/ranges.h>

namespace flashcaps::api {

void to_json(Json& json, const TrainResult& result) {
  json = {{"run", result.run}, {"device", result.device}, {"steps", result.steps}, {"best", result.best}};
  if (result.weights) json["weights"] = *result.weights;
  if (result.cross_validation) json["cross_validation"] = *result.cross_validation;
  if (result.figures) (json["scores"] = result.caveats).update(*result.figures);
  if (result.changes) json["changes"] = *result.changes;
  if (result.record) json["result"] = *result.record;
  json["report"] = result.report;
}

void to_json(Json& json, const FoldsResult& result) {
  json = {{"run", result.run}, {"folds", result.folds}};
  for (const auto& [name, spread] : result.metrics) json["metrics"][name] = spread;
  json.update({{"pooled", result.figures ? Json(*result.figures) : result.pooled.to_json(result.classes)},
               {"predictions", result.predictions},
               {"suspects", result.figures ? Json() : Json(result.suspects)},
               {"report", result.report}});
}

void to_json(Json& json, const RecipeSummary& summary) {
  json = {{"recipe", summary.recipe}, {"short_run", summary.short_run}};
  json.update(summary.singles);
  json["pairs"] = summary.pairs;
}

void to_json(Json& json, const EvalResult& result) {
  json = result.caveats;
  if (result.predictions) json["predictions"] = *result.predictions;
  if (result.figures) return json.update(*result.figures);
  if (result.pairs) json.update(*result.pairs);
  (result.pairs ? json["singles"] : json).update(result.metrics.to_json(result.classes));
  json["mass"] = result.mass;
  if (result.groups) {
    json["groups"] = result.groups->metrics.to_json(result.classes);
    json["groups"]["mixed"] = result.groups->mixed;
  }
  for (const auto& [warp, strength, accuracy] : result.robustness)
    json["robustness"][warp].push_back({{"strength", strength}, {"accuracy", accuracy}});
  if (result.curves) json["curves"] = *result.curves;
  if (result.probes) json["probes"] = *result.probes;
}

void to_json(Json& json, const ImagePrediction& prediction) {
  json = {{"path", prediction.path}};
  for (const auto& [column, value, low, high] : prediction.numbers) {
    json["values"][column] = value;
    json["intervals"][column] = {low, high};
  }
  if (const auto score = prediction.anomaly_score) json.update({{"anomaly_score", *score}, {"anomalous", *score > 1}});
  for (const auto& [name, share] : prediction.shares) json["shares"][name] = share;
  if (prediction.mask_file) json["mask"] = *prediction.mask_file;
  if (!prediction.is_of_classes()) return;
  json["label"] = prediction.label;
  if (prediction.labels) json["labels"] = *prediction.labels;
  json["scores"] = json["probabilities"] = nullptr;
  for (const auto& [label, score, probability] : prediction.best) {
    json["scores"][label] = score;
    if (probability) json["probabilities"][label] = *probability;
  }
  json["unknown"] = prediction.unknown;
}

Json commonest_shapes(const DataSummary& summary) {
  constexpr size_t kMostShapes = 10;
  Json shapes = Json::object();
  for (const auto& [shape, count] : summary.shapes) {
    const std::string key = shapes.size() < kMostShapes ? fmt::format("{}", fmt::join(shape, "x")) : "other";
    shapes[key] = shapes.value(key, int64_t{0}) + count;
  }
  return shapes;
}

void to_json(Json& json, const DataSummary& summary) {
  json = {{"layout", summary.reading.kind()},
          {"reading", summary.reading},
          {"examples", summary.examples},
          {"classes", summary.classes},
          {"several_labels", summary.several_labels},
          {"task", summary.task}};
  for (size_t at = 0; const auto& [split, counts] : summary.class_counts) {
    json["splits"][split] = summary.sizes[at++];
    json["class_counts"][split] = counts;
  }
  json.update({{"shapes", commonest_shapes(summary)},
               {"value_range", summary.value_range},
               {"groups", summary.groups},
               {"groups_inferred_from", summary.groups_inferred_from},
               {"groups_in_two_splits", summary.groups_in_two_splits},
               {"unreadable", summary.unreadable},
               {"duplicates", summary.duplicates}});
}

void to_json(Json& json, const Measurement& row) {
  json = {{"workload", row.workload}, {"batch", row.batch},   {"precision", config::name_of(row.precision)},
          {"threads", row.threads},   {"device", row.device}, {"simd", row.simd}};
  if (row.error) json.update({{"error", row.error}, {"tolerance", row.tolerance}});
  if (row.seconds)
    json.update({{"seconds", row.seconds}, {"images_per_second", static_cast<double>(row.batch) / *row.seconds}});
  for (const auto& [part, seconds] : row.parts) json["parts"][part] = seconds;
}

}  // namespace flashcaps::api
